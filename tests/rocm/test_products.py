"""AMD's product kernel in each tiling. The op checks' matrices are too small to choose the large ones."""

from contextlib import closing

import numpy as np
import pytest

from samebit.kernels import ops
from samebit.kernels.checks.check import same_bits
from samebit.kernels.checks.rig import Operands, Rig, random_rows
from samebit.kernels.gpu.backend import open_gpu
from samebit.kernels.gpu.compiler.build import build
from samebit.kernels.gpu.compiler.resources import resources
from samebit.kernels.gpu.compiler.source import translation_unit
from samebit.kernels.gpu.lowering import lower
from samebit.kernels.gpu.matmul.choices import shapes_for
from samebit.kernels.gpu.matmul.choices_amd import LARGE, NARROW
from samebit.kernels.gpu.matmul.shapes import Problem
from samebit.kernels.gpu.matmul.staged_amd import DotTiling
from samebit.kernels.gpu.targets import TARGETS
from samebit.kernels.memory import I32, Buffer, TensorType
from samebit.kernels.tensor_types import dequantize
from tests.gpu.test_ranges import COLUMNS, TOLERANCE, awkward_tokens, errors, matrix_of
from tests.rocm.cost.product import product_step

T = TensorType
STRIX_HALO = TARGETS["gfx1151"]


def in_each_tiling(rig, op, out, tokens):
    """Gives (the kernel's macros, its results)."""
    backend = rig.backend
    ((key, count),) = lower(backend.device.gpu, [op], {}).candidates.items()
    for choice in range(count):
        backend.tuning = {key: choice}
        (plan,) = rig.compile([[op]])
        rig.write(op.live, np.array([[len(tokens)]], np.int32))
        rig.write(op.x, tokens)
        plan.run()
        kernel = lower(backend.device.gpu, [op], backend.tuning).launches[-1].kernel
        yield dict(kernel.defines), rig.read(out)[: len(tokens)]


@pytest.mark.slow
@pytest.mark.parametrize(("arch", "gated"), [("gfx1151", False), ("gfx1151", True), ("gfx1201", False)])
def test_every_tiling_is_right_and_gives_the_same_bits(rocm, monkeypatch, arch, gated):
    """The last tile of tokens, slab of rows and ring of blocks are part full, and some rows are shifted."""
    monkeypatch.setenv("HIP_STANDIN", f"arch={arch}")
    with closing(open_gpu("rocm")) as backend:
        rig, live, rows = Rig(backend), Buffer.new("live", 1, 1, I32), 296
        data, norm = [random_rows(T.Q4_K, rows, COLUMNS, rig.rng) for _ in range(2)], rig.norm(COLUMNS)
        gate, up = (matrix_of(T.Q4_K, each) for each in data)
        tokens = rig.rng.standard_normal((147, COLUMNS), np.float32)
        tokens[1::13] = awkward_tokens(rig.rng)
        found = []
        for bucket in (1, 4, 8, 16, 32, 192):
            x, out = rig.activations(bucket, COLUMNS), rig.activations(bucket, rows)
            op = ops.Project(live, x, norm, (ops.Target(up, out),))
            if gated:
                op = ops.GatedProject(live, x, norm, gate, up, out)
            found += in_each_tiling(rig, op, out, tokens[: max(1, bucket - 1)])

    u = tokens.astype(np.float64)
    u *= norm.weight.values / np.sqrt((u * u).mean(1, keepdims=True) + norm.eps)
    gates, exact = (u @ dequantize(each, T.Q4_K).T for each in data)
    if gated:
        exact *= gates / (1 + np.exp(-gates))
    _, whole = found[-1]
    seen = np.linalg.norm(exact, axis=1) > 1e-30  # float32 cannot hold the smallest token's gated results
    assert errors(whole[seen], exact[seen], axis=1).max() < (1 + gated) * TOLERANCE
    assert {macros["TOKENS"] for macros, _ in found} == {4, 16, 32, 64, 128} | (
        {1} if arch == "gfx1151" else set()
    )
    assert all(same_bits(results, whole[: len(results)]) for _, results in found)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [T.Q5_K, T.Q5_1, T.IQ3_S], ids=lambda kind: kind.name)
def test_the_hungriest_types_fit_the_largest_tiling(rocm, kind):
    kernel = lower(STRIX_HALO, product_step(kind, 5120, 5120, 1024)[0], {}).launches[-1].kernel
    used = resources(build([kernel], STRIX_HALO)[kernel])[kernel.entry]
    assert dict(kernel.defines)["TOKENS"] == LARGE.tokens
    assert (used.spills, used.scratch_bytes) == (0, 0)


@pytest.mark.slow
def test_the_largest_tiling_has_room_for_the_most_codebooks(rocm):
    make, live = Operands(), Buffer.new("live", 1, 1, I32)
    x, kinds = make.activations(1024, 256), (T.IQ3_XXS, T.IQ1_S)
    targets = tuple(ops.Target(make.matrix(kind, 2560, 256), make.activations(1024, 2560)) for kind in kinds)
    kernel = lower(STRIX_HALO, [ops.Project(live, x, None, targets)], {}).launches[-1].kernel
    used = resources(build([kernel], STRIX_HALO)[kernel])[kernel.entry]
    assert dict(kernel.defines)["TOKENS"] == LARGE.tokens and dict(kernel.defines)["CODEBOOK_WORDS"]
    assert used.spills == 0 and used.shared_bytes <= STRIX_HALO.shared_bytes


def test_large_tiles_are_chosen_only_where_they_go_round():
    def default(rows, tokens):
        return shapes_for(STRIX_HALO, Problem((T.Q4_K,), rows // 32, 20, tokens, 0, False))[0].tiling

    assert default(5120, 1024) == LARGE
    assert default(1024, 128) == NARROW
    assert default(2560, 1).ahead > default(17408, 1).ahead


def test_dots_are_chosen_only_where_wmma_lags_and_they_give_its_bits():
    def by_dots(gpu, kind, rows, tokens):
        shapes = shapes_for(gpu, Problem((kind,), rows // 32, 20, tokens, 0, False))
        return [isinstance(shape.tiling, DotTiling) for shape in shapes]

    assert by_dots(STRIX_HALO, T.IQ1_S, 17408, 4)[0] and by_dots(STRIX_HALO, T.Q4_K, 1024, 8)[0]
    assert by_dots(STRIX_HALO, T.Q4_K, 17408, 1) == [False, False, True]
    assert not any(by_dots(STRIX_HALO, T.IQ1_S, 17408, 8) + by_dots(TARGETS["gfx1201"], T.IQ1_S, 1024, 1))


def test_the_probe_finds_that_the_emulated_dots_match(rocm):
    with closing(open_gpu("rocm")) as backend:
        assert backend.device.gpu.matching_dots


def test_a_gpu_whose_dots_round_otherwise_is_left_to_wmma(rocm, monkeypatch, caplog):
    """The probe is built with dots that add as IEEE does, which is wrong only in a sum's last bits."""
    ieee = """
        #define add_dot(sum, tokens, source, weights) { \\
            const u32 both = shuffle(tokens, lane / 16 * 16 + source); \\
            sum += from_half(both) * from_half(weights) + from_half(both >> 16) * from_half(weights >> 16); }
        KERNEL(WAVE) sum_both_ways"""
    monkeypatch.setattr(
        "samebit.kernels.gpu.compiler.build.translation_unit",
        lambda kernel: translation_unit(kernel).replace("KERNEL(WAVE) sum_both_ways", ieee),
    )
    with closing(open_gpu("rocm")) as backend:
        launches = lower(backend.device.gpu, product_step(T.Q1_0, 1024, 1024, 1)[0], {}).launches
    assert launches[-1].kernel.source == "matmul/product_amd.hip"
    assert "round unlike WMMA" in caplog.text
