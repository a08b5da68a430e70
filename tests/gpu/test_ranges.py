"""Quantised products are made in f16, and must not care how large or small their inputs are."""

import numpy as np
import pytest

from samebit.kernels import ops
from samebit.kernels.checks.check import same_bits
from samebit.kernels.checks.rig import SCALE_OFFSETS, Rig, random_rows
from samebit.kernels.memory import I32, Buffer, Matrix, TensorType
from samebit.kernels.tensor_types import BLOCK_SIZES, dequantize
from tests.kernels.test_tensor_types import every_token

T = TensorType
COLUMNS, ROWS = 768, 32
TOLERANCE = 1e-3  # of any one token's or row's results, as for F16 weights


def awkward_tokens(rng):
    tokens = rng.standard_normal((12, COLUMNS)).astype(np.float32)
    for token, size in enumerate((1e-25, 1e-7, 2e-4, 3e4, 1e6, 1e17)):
        tokens[token] *= np.float32(size)
    tokens[6, 700] = 3e7  # one massive value, far from most of the row
    tokens[7, 5] = 65520  # the least that f16 rounds to infinity
    tokens[8, 64:128] *= np.float32(1e-9)  # a closed gate
    tokens[9] *= np.float32(1e-8)
    tokens[9, 256:] = 0
    tokens[10, :32] *= np.float32(1e5)
    tokens[10, 32:64] *= np.float32(1e-6)
    return tokens


def matrix_of(kind, data):
    return Matrix("weight", kind, len(data), COLUMNS, lambda at, count: data[at : at + count].copy())


def products(rig, weight, tokens, bucket, norm=None):
    live = Buffer.new("live", 1, 1, I32)
    x, out = rig.activations(bucket, COLUMNS), rig.activations(bucket, weight.rows)
    (plan,) = rig.compile([[ops.Project(live, x, norm, (ops.Target(weight, out),))]])
    results = []
    for first in range(0, len(tokens), bucket):
        step = tokens[first : first + bucket]
        rig.write(live, np.array([[len(step)]], np.int32))
        rig.write(x, step)
        plan.run()
        results.append(rig.read(out)[: len(step)])
    return np.concatenate(results)


def errors(found, exact, axis):
    return np.linalg.norm(found - exact, axis=axis) / np.linalg.norm(exact, axis=axis)


@pytest.mark.parametrize("normed", [False, True], ids=["plain", "normed"])
def test_every_token_keeps_its_accuracy_and_its_bits_whatever_its_size(gpu, normed):
    rig = Rig(gpu)
    data, tokens = random_rows(T.Q4_K, ROWS, COLUMNS, rig.rng), awkward_tokens(rig.rng)
    weight, norm = matrix_of(T.Q4_K, data), rig.norm(COLUMNS) if normed else None
    u = tokens.astype(np.float64)
    if norm:
        u *= norm.weight.values / np.sqrt((u * u).mean(1, keepdims=True) + norm.eps)
    alone, *others = (products(rig, weight, tokens, bucket, norm) for bucket in (1, 4, 8, 16, 64))
    assert errors(alone, u @ dequantize(data, T.Q4_K).T, axis=1).max() < TOLERANCE
    assert all(same_bits(other, alone) for other in others)


def rows_of_every_size(kind, rng):
    """Each row has scales of another size, from the least that the type can hold to the greatest."""
    data = random_rows(kind, ROWS, COLUMNS, rng)
    blocks = data.reshape(ROWS, -1, BLOCK_SIZES[kind][1])
    if kind == T.MXFP4:
        blocks[..., 0] = np.linspace(30, 225, ROWS)[:, None] + rng.integers(3, size=blocks.shape[:2])
        return data
    for offset in SCALE_OFFSETS.get(kind, (0,)):
        scales = np.geomspace(1.3e-7, 65504, ROWS)[:, None] * rng.uniform(0.5, 1, blocks.shape[:2])
        blocks[..., offset : offset + 2] = scales.astype(np.float16)[..., None].view(np.uint8)
    return data


@pytest.mark.parametrize(
    "kind", [T.Q4_K, T.Q6_K, T.Q8_0, T.Q5_1, T.MXFP4, T.IQ2_XS], ids=lambda kind: kind.name
)
def test_every_row_of_weights_keeps_its_accuracy_whatever_its_size(gpu, kind):
    rig = Rig(gpu)
    data, tokens = rows_of_every_size(kind, rig.rng), rig.rng.standard_normal((32, COLUMNS), np.float32)
    values = dequantize(data, kind).astype(np.float64)
    assert np.abs(values).max() > 65504
    few, many = (products(rig, matrix_of(kind, data), tokens, bucket) for bucket in (4, 32))
    assert errors(few, tokens @ values.T, axis=0).max() < TOLERANCE
    assert same_bits(many, few)


@pytest.mark.parametrize("kind", [T.Q4_K, T.Q5_1, T.IQ4_XS, T.IQ3_S, T.Q1_0], ids=lambda kind: kind.name)
def test_embeddings_of_every_size_are_exact_though_their_scales_are_stored_rescaled(gpu, kind):
    rig, tokens = Rig(gpu), every_token(ROWS)
    data, out = rows_of_every_size(kind, rig.rng), rig.activations(ROWS, COLUMNS)
    embed = ops.Embed(tokens.table, Buffer.new("sampled", 1, 1, I32), matrix_of(kind, data), out)
    (plan,) = rig.compile([[embed]])
    rig.write(tokens.table.whole, tokens.words.reshape(1, -1))
    plan.run()
    assert np.array_equal(rig.read(out), dequantize(data, kind))
