"""The executor adds f16 and bf16 products as the silicon does, and not as IEEE would."""

import math
import os
from contextlib import closing

import numpy as np
import pytest

from samebit.kernels.gpu.backend import open_gpu
from tests.rocm.probing import compiled, launch

LEAST_EXPONENT = {"f16": -14, "bf16": -126}


def encoded(values, kind):
    if kind == "f16":
        return values.astype(np.float16).view(np.uint16)
    return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)


def decoded(bits, kind):
    values = bits.view(np.float16) if kind == "f16" else (bits.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float64)


@pytest.fixture
def multiply(rocm, monkeypatch):
    def run(arch, entry, a, b, c):
        monkeypatch.setenv("HIP_STANDIN", f"arch={arch}")
        code, kind = compiled("dots.hip", os.environ["ROCM_PATH"], arch), entry.split("_")[1]
        with closing(open_gpu("rocm", graphs=False)) as gpu:
            operands = encoded(a, kind), encoded(b, kind)
            return launch(gpu, code, entry, c.astype(np.float32), *operands, groups=len(c))

    return run


def one_sum(multiply, arch, entry, start, *pairs):
    a, b, c = np.zeros((3, 1, 16, 16))
    a[0, 0, : len(pairs)], b[0, 0, : len(pairs)] = zip(*pairs, strict=True)
    c[0, 0, 0] = start
    return multiply(arch, entry, a, b, c)[0, 0, 0]


@pytest.mark.parametrize("entry", ["wmma_f16", "wmma_bf16", "dot2_f16"])
def test_the_two_sums_that_were_measured_on_gfx1151(multiply, entry):
    assert one_sum(multiply, "gfx1151", entry, 1, (3, 8), (8, 4)) == 57
    assert one_sum(multiply, "gfx1151", entry, -1, (3, 8), (8, 4)) == np.float32(55.0000038) != 55


@pytest.mark.parametrize(("arch", "matters"), [("gfx1151", True), ("gfx1201", False)])
def test_the_sign_of_a_zero_product_matters_on_gfx11_alone(multiply, arch, matters):
    rng = np.random.default_rng(0)
    a, b, c = rng.standard_normal((3, 1, 16, 16))
    a[..., 1:] = 0
    results = [multiply(arch, "wmma_f16", a, b * [1, sign, *[1] * 14], c) for sign in (1, -1)]
    assert (results[0] != results[1]).any() == matters
    results = [multiply(arch, "wmma_f16", a, b * [1, 1, *[sign] * 14], c) for sign in (1, -1)]
    assert (results[0] == results[1]).all()  # a pair of zeros never does


@pytest.mark.parametrize("arch", ["gfx1151", "gfx1201"])
def test_infinities_and_nans_behave_as_in_ieee(multiply, arch):
    assert one_sum(multiply, arch, "wmma_f16", 1, (math.inf, -2), (3, 4)) == -math.inf
    assert one_sum(multiply, arch, "wmma_f16", math.inf, (1, 2)) == math.inf
    assert math.isnan(one_sum(multiply, arch, "wmma_f16", 1, (math.inf, 0)))
    assert math.isnan(one_sum(multiply, arch, "wmma_f16", math.inf, (math.inf, -1)))
    assert math.isnan(one_sum(multiply, arch, "wmma_f16", 1, (0, math.nan)))
    assert one_sum(multiply, arch, "wmma_bf16", 1, (2.0**100, 2.0**100)) == math.inf


def exponent(value):
    return math.frexp(value)[1] - 1 if value else -1000


def product_grid(pairs, least):
    sums = [max(exponent(x), least) + max(exponent(y), least) for x, y in pairs if x * y]
    return max(sums, default=-900) - 24


def gfx11_step(start, pairs, least):
    def flushed(value):
        return math.copysign(0, value) if abs(value) < 2.0**-126 else value

    pairs = [(flushed(x), flushed(y)) for x, y in pairs]
    terms, sign = [flushed(start), *(x * y for x, y in pairs)], math.copysign(1, start)
    if not any(terms):
        return 0.0
    grid = max(product_grid(pairs, least), max(map(exponent, terms)) - 26)
    sizes = [(int(math.ldexp(abs(term), -grid)), math.copysign(1, term)) for term in terms]
    total = sum(size if own == sign else -size - 1 for size, own in sizes)
    return flushed(sign * math.ldexp(np.float32(total), grid)) + 0.0


def gfx12_step(start, pairs, least):
    def floored(value, grid):
        return math.ldexp(math.floor(math.ldexp(value, -grid)), grid) if value else 0.0

    twos = [(two, product_grid(two, least)) for two in (pairs[:2], pairs[2:])]
    grid = max(max(exponent(start), -126) - 26, *(own for _, own in twos))
    total = 0.0 if abs(start) < 2.0**grid and grid > -126 else floored(start, grid)
    total += sum(floored(sum(floored(x * y, own) for x, y in two), grid) for two, own in twos)
    return float(np.float32(total)) + 0.0


@pytest.mark.parametrize("entry", ["wmma_f16", "wmma_bf16", "dot2_f16"])
@pytest.mark.parametrize(("arch", "step"), [("gfx1151", gfx11_step), ("gfx1201", gfx12_step)])
def test_random_tiles_follow_the_rule_written_out_term_by_term(multiply, arch, step, entry):
    rng, kind = np.random.default_rng(0), entry.split("_")[1]
    tiny = LEAST_EXPONENT[kind]
    # Each tile has the least and the greatest exponent of A, B and C.
    ranges = [[(0, 1)] * 3, [(-8, 8)] * 3, [(tiny - 6, tiny + 3), (-2, 2), (tiny - 12, tiny + 3)]]
    ranges += [[(tiny // 2 - 9, tiny // 2)] * 2 + [(-140, -120)], [(-20, 12), (-20, 12), (-40, 40)]]
    a, b, c = (
        np.array([rng.standard_normal((16, 16)) * 2.0 ** rng.integers(*span, (16, 16)) for span in spans])
        * (rng.random((len(ranges), 16, 16)) < 0.7)
        for spans in zip(*ranges, strict=True)
    )
    a, b, c = decoded(encoded(a, kind), kind), decoded(encoded(b, kind), kind), c.astype(np.float32)
    expected, depth = c.copy(), 4 if (arch, entry[:4]) == ("gfx1201", "wmma") else 2
    for tile, row, column in np.ndindex(c.shape):
        pairs = list(zip(a[tile, row].tolist(), b[tile, column].tolist(), strict=True))
        for k in range(0, 16, depth):
            expected[tile, row, column] = step(float(expected[tile, row, column]), pairs[k : k + depth], tiny)
    assert np.array_equal(multiply(arch, entry, a, b, c).view(np.uint32), expected.view(np.uint32))
