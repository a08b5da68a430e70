"""NVIDIA's kernels that are compiled for one product must give the bits of the one that streams."""

from dataclasses import replace

import numpy as np
import pytest

from samebit.kernels import ops
from samebit.kernels.checks.check import same_bits
from samebit.kernels.checks.rig import Rig
from samebit.kernels.gpu.launch import Lowering
from samebit.kernels.gpu.matmul.choices import shapes_for
from samebit.kernels.gpu.matmul.resident_nvidia import ResidentShape
from samebit.kernels.gpu.matmul.shapes import Problem
from samebit.kernels.gpu.targets import TARGETS
from samebit.kernels.memory import I32, Buffer, TensorType

T = TensorType
H100 = TARGETS["sm_90"]


def feed_forward(rig, live, x):
    """With few units, its pairs take several batches. Its first product has a short segment."""
    middle, out = rig.activations(x.rows, 512), rig.activations(x.rows, 40)
    gate, up = (rig.matrix(kind, middle.width, x.width) for kind in (T.Q4_K, T.IQ3_S))
    down = ops.Target(rig.matrix(T.Q6_K, x.width, middle.width), x)
    return [
        ops.GatedProject(live, x, rig.norm(x.width), gate, up, middle),
        ops.Project(live, middle, None, (down,), accumulate=True),
        ops.Project(live, x, rig.norm(x.width), (ops.Target(rig.matrix(T.Q4_K, 40, x.width), out),)),
    ], [x, out]


def mixed_targets(rig, live, x):
    """Rows that end inside a band, idle slabs between the types, and columns that end inside a block."""
    sizes = {T.Q8_0: 200, T.Q4_0: 7, T.MXFP4: 100}
    outs = [rig.activations(x.rows, rows) for rows in sizes.values()]
    targets = [
        ops.Target(rig.matrix(kind, out.width, x.width), out) for kind, out in zip(sizes, outs, strict=True)
    ]
    return [ops.Project(live, x, None, tuple(targets))], outs


@pytest.mark.slow
@pytest.mark.parametrize(("bucket", "count"), [(1, 1), (4, 3), (8, 6)])
@pytest.mark.parametrize(("make", "columns"), [(feed_forward, 1792), (mixed_targets, 608)])
def test_it_gives_the_bits_of_the_streamed_kernel(nvidia, monkeypatch, make, columns, bucket, count):
    nvidia.device.gpu = replace(nvidia.device.gpu, units=3)
    rig, live = Rig(nvidia), Buffer.new("live", 1, 1, I32)
    x = rig.activations(bucket, columns)
    program, outs = make(rig, live, x)
    values = rig.rng.standard_normal((bucket, columns), np.float32)
    values[0, 40] = 3e6  # so that its other groups must be levelled

    def results(resident):
        def choose(_, key, shapes):
            return next(shape for shape in shapes if isinstance(shape, ResidentShape) == resident)

        monkeypatch.setattr(Lowering, "choose", choose)
        (plan,) = rig.compile([program])
        rig.write(live, np.array([[count]], np.int32))
        for out in outs:
            rig.write(out, np.zeros((bucket, out.width), np.float32))
        rig.write(x, values)
        plan.run()
        return np.hstack([rig.read(out) for out in outs])

    expected = results(resident=False)
    assert np.isfinite(expected).all() and expected[:count].all()
    assert same_bits(results(resident=True), expected)


@pytest.mark.slow
@pytest.mark.parametrize(("columns", "apart"), [(512, False), (96, True)])
def test_a_lone_tokens_experts_are_mixed_by_their_last_product_with_the_same_bits(nvidia, columns, apart):
    rig, live = Rig(nvidia), Buffer.new("live", 1, 1, I32)
    x, mix, scores, score, out = (rig.activations(2, width) for width in (288, 288, 5, 1, 40))

    def swiglu(kind, experts):
        gate, up = (rig.matrix(T.Q8_0, columns, x.width, experts) for _ in range(2))
        return ops.SwiGlu(gate, up, rig.matrix(kind, x.width, columns, experts))

    routed, shared = swiglu(T.Q5_0, 5), swiglu(T.Q8_0, 1)
    norm, last = rig.norm(x.width), rig.matrix(T.Q8_0, 40, x.width)
    inputs = {each: rig.rng.standard_normal((1, each.width), np.float32) for each in (x, scores, score)}
    inputs[x] *= np.float32(3000)  # so that some hidden values are beyond f16

    def program(rows):
        result, beside = (mix if apart else x).take(rows), ops.SharedExpert(shared, score.take(rows))
        return [
            ops.Experts(
                live, x.take(rows), None, scores.take(rows), 3, routed, beside, result if apart else None
            ),
            ops.Project(live, result, norm, (ops.Target(last, out.take(rows)),)),
        ]

    results, plans = [], rig.compile([program(2), program(1)])
    for plan in plans:
        rig.write(live, np.array([[1]], np.int32))
        for buffer, values in inputs.items():
            rig.write(buffer, values)
        plan.run()
        results.append(np.hstack([rig.read(each)[:1] for each in (mix if apart else x, out)]))
    assert len(plans[1].calls) == len(plans[0].calls) - 1
    assert np.isfinite(results[0]).all()
    assert same_bits(*results)


@pytest.mark.parametrize(
    ("slabs", "tokens", "groups", "resident"),
    [
        (160, 1, 0, True),
        (1088, 4, 0, True),
        (160, 8, 0, True),
        (64, 8, 0, False),
        (160, 16, 0, False),
        (64, 1, 9, False),
        (7760, 1, 0, False),
    ],
)
def test_it_is_the_default_for_a_layers_matrices_and_few_tokens(slabs, tokens, groups, resident):
    default, *_ = shapes_for(H100, Problem((T.Q4_K,), slabs, 20, tokens, groups, False))
    assert isinstance(default, ResidentShape) == resident
