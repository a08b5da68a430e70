"""The newest types against ggml's own decoders, and every type at real models' awkward widths."""

import hashlib
from contextlib import closing

import numpy as np
import pytest

from samebit.kernels import ops
from samebit.kernels.checks.dense import product_tolerance
from samebit.kernels.checks.rig import Operands, Rig
from samebit.kernels.devices import open_backend
from samebit.kernels.memory import I32, TENSOR_TYPES, Buffer, Matrix, TensorType, row_bytes
from samebit.kernels.reference.backend import ReferenceBackend
from samebit.kernels.table import HostTable, StepTable
from samebit.kernels.tensor_types import BLOCK_SIZES, dequantize

T = TensorType
# Of what llama.cpp f5e6915c2's dequantize_row_TYPE makes of `arbitrary_rows`, with minus zero as zero.
BY_GGML = {T.Q1_0: "64e560b6c921a28c", T.Q2_0: "188ad5bddb2e0135", T.NVFP4: "33a49f517a4e1a95"}
# gpt-oss's, and those of Gemma 4 26B-A4B's experts, dense network and residual.
WIDTHS = (2880, 704, 2112, 2816)


def arbitrary_rows(kind):
    """256 rows of 256 columns. NVFP4 has every byte as a scale, and the others subnormal ones."""
    data = hashlib.shake_128(kind.name.encode()).digest(256 * row_bytes(kind, 256))
    blocks = np.frombuffer(data, np.uint8).reshape(-1, BLOCK_SIZES[kind][1]).copy()
    if kind != T.NVFP4:
        blocks[:, 1] &= 0xBF  # finite
    return blocks.reshape(256, -1)


def results(backend, program, inputs, outputs):
    with closing(backend):
        rig = Rig(backend)
        (plan,) = rig.compile([program])
        for buffer, values in inputs.items():
            rig.write(buffer, values)
        plan.run()
        return [rig.read(out) for out in outputs]


def counting(rows):
    live = Buffer.new("live", 1, 1, I32)
    return live, {live: np.array([[rows]])}


def every_token(count):
    whole = Buffer.new("table", 1, StepTable.size(count, 1, 1, 1), I32)
    host = HostTable(StepTable.within(whole, count, 1, 1))
    host.rows["token"], host.counts[0] = np.arange(count), (count, 1, 0, 0)
    return host


@pytest.mark.parametrize("kind", BY_GGML, ids=lambda kind: kind.name)
def test_weights_have_the_values_that_ggml_gives_them(kind, device):
    data = arbitrary_rows(kind)
    values = dequantize(data, kind) + np.float32(0)
    assert hashlib.sha256(values.tobytes()).hexdigest()[:16] == BY_GGML[kind]

    weight = Matrix("arbitrary", kind, 256, 256, lambda first, count: data[first : first + count])
    (live, inputs), x, out = counting(256), Operands.activations(256, 256), Operands.activations(256, 256)
    table, rows = every_token(256), Operands.activations(256, 256)
    program = [
        ops.Project(live, x, None, (ops.Target(weight, out),)),
        ops.Embed(table.table, Buffer.new("sampled", 1, 1, I32), weight, rows),
    ]
    inputs |= {x: np.eye(256), table.table.whole: table.words.reshape(1, -1)}
    backend = open_backend(device)
    columns, embedded = results(backend, program, inputs, [out, rows])
    np.testing.assert_allclose(embedded, values, rtol=1e-6)
    if backend.int8_products:
        np.testing.assert_allclose(columns.T, values, rtol=1e-6)
    else:  # widen.h puts a row's largest weight at 2^-11 or more, and rounds twice to steps of 2^-24
        assert (np.abs(columns.T - values) <= 2**-13 * np.abs(values).max(1, keepdims=True)).all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", TENSOR_TYPES, ids=lambda kind: kind.name)
def test_products_at_real_widths(kind, device):
    make, (live, inputs), program = Operands(), counting(3), []
    for width in (width for width in WIDTHS if width % BLOCK_SIZES[kind][0] == 0):
        x, target = (
            make.activations(4, width),
            ops.Target(make.matrix(kind, 40, width), make.activations(4, 40)),
        )
        inputs[x] = make.rng.standard_normal((3, width))
        program.append(ops.Project(live, x, None, (target,)))
    outputs = [op.targets[0].out.take(3) for op in program]
    backend = open_backend(device)
    int8 = backend.int8_products
    ours, exact = (results(each, program, inputs, outputs) for each in (backend, ReferenceBackend(int8)))
    np.testing.assert_allclose(ours, exact, atol=3 * product_tolerance([kind], exact_codes=int8))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kinds", "width", "inner", "activation"),
    [((T.MXFP4,) * 3, 2880, 2880, "clamped"), ((T.Q4_K, T.Q4_K, T.Q5_0), 2816, 704, "gelu")],
    ids=["gpt-oss", "gemma4"],
)
def test_experts_at_real_widths(kinds, width, inner, activation, device):
    make, (live, inputs), experts = Operands(), counting(3), 2
    shapes = (inner, width), (inner, width), (width, inner)
    weights = [make.matrix(kind, *shape, experts) for kind, shape in zip(kinds, shapes, strict=True)]
    weights += [make.vector(experts * rows) for rows, _ in shapes if activation == "clamped"]
    x, out, scores = (make.activations(4, columns) for columns in (width, width, experts))
    inputs |= {x: make.rng.standard_normal((3, width)), scores: np.array([[1, 0], [0, 1], [0, 1]])}
    program = [ops.Experts(live, x, None, scores, 1, ops.SwiGlu(*weights), None, out, activation)]
    backend = open_backend(device)
    reference = ReferenceBackend(backend.int8_products)
    (ours,), (exact,) = (results(each, program, inputs, [out.take(3)]) for each in (backend, reference))
    assert np.linalg.norm(ours - exact) < 2 * product_tolerance(kinds) * np.linalg.norm(exact)
