"""Every route and thread count gives the bits of the default route, which the fastest code serves."""

from contextlib import closing
from functools import cache

import numpy as np
import pytest

from samebit.kernels import ops
from samebit.kernels.checks import all_checks
from samebit.kernels.checks.rig import Rig, random_rows
from samebit.kernels.cpu.backend import ROUTES, CpuBackend, available_routes
from samebit.kernels.errors import DeviceUnavailable
from samebit.kernels.memory import FLOAT_TYPES, I32, TENSOR_TYPES, Buffer, Matrix, TensorType
from samebit.kernels.table import BUCKETS
from samebit.kernels.tensor_types import BLOCK_SIZES, dequantize
from tests.cpu.routes import backend_on

# Left out are larger sizes of the same code, which tests/kernels runs on the default route.
LARGE = ("project-large", "attention-1500", "long-attention-2", "long-attention-3", "long-attention-4")
CHECKS = [check for check in all_checks() if not check.name.startswith((*LARGE, "sample-248320"))]
DEFAULT = available_routes()[0]
OTHER_ROUTES = [name for name in ROUTES if name != DEFAULT]
THREADS = dict(zip(OTHER_ROUTES, (2, 5, 3), strict=True))

AVX2 = {"sse2", "avx", "avx2", "fma", "f16c"}
AVX512 = AVX2 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}


@cache
def on_one_thread(check):
    with backend_on(DEFAULT) as backend:
        return check.run(backend)


@pytest.mark.parametrize("route", OTHER_ROUTES)
@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.name)
def test_route_matches_float64_with_the_default_routes_bits(check, route):
    with backend_on(route, THREADS[route]) as backend:
        outcome = check.run(backend)
    assert outcome.passed, outcome
    assert outcome.digest == on_one_thread(check).digest


def projection(rig, weight, rows):
    live = Buffer.new("live", 1, 1, I32)
    target = ops.Target(weight, rig.activations(rows, weight.rows))
    return ops.Project(live, rig.activations(rows, weight.columns), None, (target,))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", TENSOR_TYPES[3:], ids=lambda kind: kind.name)
def test_the_largest_products_do_not_overflow(kind, route):
    """Random operands never fill a 16-bit sum; blocks of one byte against codes of 127 do."""
    with backend_on(route) as backend:
        rig = Rig(backend)
        repeated = np.arange(256, dtype=np.uint8)[:, None].repeat(random_rows(kind, 1, 256, rig.rng).size, 1)
        with np.errstate(all="ignore"):
            values = dequantize(repeated, kind)
            peaks = np.abs(values).max(axis=1)
        data = np.concatenate([repeated[(peaks > 1e-20) & (peaks < 1e20)], extreme_codes(kind, rig.rng)])
        weight = Matrix("extreme", kind, len(data), 256, lambda at, count: data[at : at + count])
        op = projection(rig, weight, 3)
        (plan,) = rig.compile([[op]])
        x = np.array([np.ones(256), -np.ones(256), np.tile([1, 1, -1, -1], 64)], np.float32)
        rig.write(op.x, x)
        backend.write(op.live, np.array([3], np.int32))
        plan.run()
        values = dequantize(data, kind).astype(np.float64)
        errors = np.abs(rig.read(op.targets[0].out) - x @ values.T)
        assert (errors <= 1e-5 * np.abs(values).sum(axis=1)).all()


def extreme_codes(kind, rng):
    """Rows whose bits are all clear or all set, but for a scale, wherever the type keeps that."""
    block_bytes = BLOCK_SIZES[kind][1]
    random = random_rows(kind, 1, 256, rng).reshape(-1, block_bytes)
    rows = []
    for fill in (0x00, 0xFF):
        for kept in (slice(0, 2), slice(0, 4), slice(0, 16), slice(-18, None), slice(-4, None)):
            blocks = np.full_like(random, fill)
            blocks[:, kept] = random[:, kept]
            rows.append(blocks.reshape(-1))
    with np.errstate(all="ignore"):
        peaks = np.abs(dequantize(np.array(rows), kind)).max(axis=1)
    return np.array(rows)[(peaks > 1e-20) & (peaks < 1e20)]


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        pytest.param(AVX512 | {"avx512_vnni", "avx_vnni", "avx512_bf16"}, "avx512-vnni", id="Zen 5"),
        pytest.param(AVX512, "avx512", id="Skylake server"),
        pytest.param(AVX2 | {"avx_vnni"}, "avx2", id="Alder Lake"),
        pytest.param(AVX2 | {"avx512f", "avx512cd"}, "avx2", id="Knights Landing"),
        pytest.param({"sse2", "avx", "f16c"}, "portable", id="Ivy Bridge"),
        pytest.param(set(), "portable", id="Arm"),
    ],
)
def test_each_processor_defaults_to_its_fastest_route(features, expected):
    assert available_routes(frozenset(features)) == list(ROUTES)[list(ROUTES).index(expected) :]


@pytest.mark.parametrize("route", [None, *OTHER_ROUTES])
def test_every_type_and_bucket_takes_the_routes_own_kernel(route):
    """The names come from the compiled libraries, so they show which loop was built."""
    name = route or DEFAULT
    integer_loop = {"avx512-vnni": "dot4", "avx512": "dot2", "avx2": "dot2", "portable": "dot4"}[name]
    with backend_on(route) if route else closing(CpuBackend()) as backend:
        rig = Rig(backend)
        weights = [rig.matrix(kind, 4, 256) for kind in TENSOR_TYPES]
        buckets = [rows for rows in BUCKETS if rows <= 512]
        widest = projection(rig, weights[0], buckets[-1])
        out = widest.targets[0].out
        programs = [
            [
                ops.Project(widest.live, widest.x.take(rows), None, (ops.Target(w, out.take(rows)),))
                for w in weights
            ]
            for rows in buckets
        ]
        expected = [
            f"project {kind.name}/{'float-panel' if kind in FLOAT_TYPES else integer_loop}/{name}"
            for kind in TENSOR_TYPES
        ]
        for plan in rig.compile(programs):
            assert [call.kernel for call in plan.calls] == expected
        assert f"{name} route" in backend.description


@pytest.mark.parametrize("route", OTHER_ROUTES)
def test_routes_share_an_identity_and_an_arithmetic(route):
    found = set()
    for name, threads in ((DEFAULT, 1), (route, 2)):
        with backend_on(name, threads) as backend:
            rig = Rig(backend)
            (plan,) = rig.compile([[projection(rig, rig.matrix(TensorType.Q4_K, 4, 256), threads)]])
            found.add((backend.identity, plan.arithmetic))
    assert len(found) == 1


def test_a_route_that_the_processor_lacks_is_refused():
    with pytest.raises(DeviceUnavailable, match=r"no route 'neon'; it has .*portable"):
        CpuBackend(route="neon")
