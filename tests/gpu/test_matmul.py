"""What the GPU's matrix products promise beyond the op checks: handoffs, launch shapes and sizes."""

from collections import defaultdict

import numpy as np
import pytest

from samebit.kernels import ops
from samebit.kernels.checks.check import same_bits
from samebit.kernels.checks.rig import Operands, Rig
from samebit.kernels.errors import SamebitError
from samebit.kernels.gpu import matmul
from samebit.kernels.gpu.lowering import lower
from samebit.kernels.gpu.matmul.choices import shapes_for
from samebit.kernels.gpu.matmul.resident_nvidia import ResidentShape
from samebit.kernels.gpu.matmul.shapes import Problem
from samebit.kernels.gpu.matmul.streamed_nvidia import StreamedShape
from samebit.kernels.gpu.targets import TARGETS
from samebit.kernels.memory import I32, TENSOR_TYPES, Buffer, Matrix, TensorType
from samebit.kernels.table import BUCKETS

WIDTH, EXPERTS = 256, 40
Q4_K = TensorType.Q4_K


def two_layers(make, live, x, used=3):
    """A dense layer's end, then one with experts: each op but the router feeds the next one."""
    middle, scores, score, out = (make.activations(x.rows, width) for width in (WIDTH, EXPERTS, 1, 40))

    def square(experts=1):
        return make.matrix(Q4_K, WIDTH, WIDTH, experts)

    def swiglu(experts):
        return ops.SwiGlu(square(experts), square(experts), square(experts))

    norm = make.norm(WIDTH)
    router = tuple(ops.Target(make.matrix(TensorType.F32, to.width, WIDTH), to) for to in (scores, score))
    return [
        ops.GatedProject(live, x, make.norm(WIDTH), square(), square(), middle),
        ops.Project(live, middle, None, (ops.Target(square(), x),), accumulate=True),
        ops.Project(live, x, norm, router),
        ops.Experts(live, x, norm, scores, used, swiglu(EXPERTS), ops.SharedExpert(swiglu(1), score)),
        ops.Project(live, x, make.norm(WIDTH), (ops.Target(make.matrix(Q4_K, 40, WIDTH), out),)),
    ]


def result(rig, plans, program, values):
    rig.write(program[0].live, np.array([[len(values)]], np.int32))
    rig.write(program[0].x, values)
    for plan in plans:
        plan.run()
    return rig.read(program[-1].targets[0].out)[: len(values)]


def test_handing_operands_on_changes_no_bit(gpu):
    rig = Rig(gpu)
    program = two_layers(rig, Buffer.new("live", 1, 1, I32), rig.activations(4, WIDTH))
    together, *apart = rig.compile([program, *([op] for op in program)])
    values = rig.rng.standard_normal((3, WIDTH), np.float32)

    def operand_launches(plans):
        return sum(call.kernel == "make_operand" for plan in plans for call in plan.calls)

    assert (operand_launches([together]), operand_launches(apart)) == (1, 4)
    expected = result(rig, apart, program, values)
    assert np.isfinite(expected).all()
    assert same_bits(result(rig, [together], program, values), expected)


def test_a_row_that_is_not_finite_spoils_itself_alone(gpu):
    rig = Rig(gpu)
    program = two_layers(rig, Buffer.new("live", 1, 1, I32), rig.activations(4, WIDTH))
    plans = rig.compile([program])
    values = rig.rng.standard_normal((4, WIDTH), np.float32)
    clean = result(rig, plans, program, values)
    values[1, 70], values[2, 5] = np.nan, np.inf
    spoilt = result(rig, plans, program, values)
    assert not np.isfinite(spoilt[1:3]).any()
    assert same_bits(spoilt[::3], clean[::3])


def test_codebooks_give_the_same_bits_from_shared_memory(gpu):
    """They are copied there unless a launch's types have them too far apart."""
    rig, live = Rig(gpu), Buffer.new("live", 1, 1, I32)
    x, other, out = (rig.activations(1, width) for width in (2048, 32, 32))
    target = ops.Target(rig.matrix(TensorType.IQ1_M, 32, x.width), out)
    values, results, copied = rig.rng.standard_normal((1, x.width), np.float32), [], []
    for beside in (TensorType.IQ3_S, TensorType.IQ2_XXS):
        program = [ops.Project(live, x, None, (target, ops.Target(rig.matrix(beside, 32, x.width), other)))]
        copied.append(dict(lower(gpu.device.gpu, program, {}).launches[-1].kernel.defines)["CODEBOOK_WORDS"])
        results.append(result(rig, rig.compile([program]), program, values))
    assert copied[0] > 0 == copied[1]
    assert np.isfinite(results[0]).all()
    assert same_bits(*results)


@pytest.mark.parametrize("rows", [4, 16, 32])
def test_every_launch_shape_gives_the_same_bits(gpu, rows):
    rig, live = Rig(gpu), Buffer.new("live", 1, 1, I32)
    x, middle, out = (rig.activations(rows, width) for width in (2304, 96, 40))
    gate, up = (rig.matrix(Q4_K, 96, x.width) for _ in range(2))
    program = [
        ops.GatedProject(live, x, rig.norm(x.width), gate, up, middle),
        ops.Project(live, middle, None, (ops.Target(rig.matrix(TensorType.F32, 40, 96), out),)),
    ]
    values = rig.rng.standard_normal((rows - 1, x.width), np.float32)
    ((key, count),) = lower(gpu.device.gpu, program, {}).candidates.items()
    assert count > 1
    results = []
    for choice in range(count):
        gpu.tuning = {key: choice}
        results.append(result(rig, rig.compile([program]), program, values))
    assert all(same_bits(other, results[0]) for other in results[1:])


@pytest.mark.slow
def test_experts_give_the_same_bits_in_two_launch_shapes(backend):
    """With four segments and then two, an expert that has two groups, and rows outside f16's range."""
    rig, live = Rig(backend), Buffer.new("live", 1, 1, I32)
    width, inner, rows, experts = 1792, 544, 12, 8
    x, scores = rig.activations(16, width), rig.activations(16, experts)

    def swiglu(kind, count):
        shapes = (inner, width), (inner, width), (width, inner)
        return ops.SwiGlu(*(rig.matrix(kind, *shape, count) for shape in shapes))

    routed, shared = swiglu(TensorType.Q4_0, experts), ops.SharedExpert(swiglu(TensorType.Q4_1, 1), None)
    program = [ops.Experts(live, x, rig.norm(width), scores, 1, routed, shared)]
    values = rig.rng.standard_normal((rows, width), np.float32)
    values[3, 900] = 1e6
    values[10] *= 1e-6
    merits = np.eye(experts, dtype=np.float32)[[5] * (rows - 2) + [0, 7]]
    choices, results = lower(backend.device.gpu, program, {}).candidates, []
    for choice in range(2):
        backend.tuning = dict.fromkeys(choices, choice)
        (plan,) = rig.compile([program])
        walks = sum(call.kernel == "walked_product" for call in plan.calls)
        assert walks == 2 * (backend.kind == "cuda" and choice == 0)
        for buffer, contents in ((live, np.array([[rows]], np.int32)), (x, values), (scores, merits)):
            rig.write(buffer, contents)
        plan.run()
        results.append(rig.read(x)[:rows])
    assert np.isfinite(results[0]).all() and (results[0] != values).any(axis=1).all()
    assert same_bits(*results)


@pytest.mark.parametrize("arch", [arch for arch, gpu in TARGETS.items() if gpu.vendor == "nvidia"])
def test_every_launch_shape_fits_the_device(arch):
    """AMD's kernel declares its shared memory, which tests/rocm/test_products.py checks."""
    gpu, most = TARGETS[arch], defaultdict(int)
    for tokens in BUCKETS:
        for slabs, blocks in [(2, 1), (80, 36), (160, 68), (1088, 20), (7760, 32)]:
            for kind, gated in [
                (Q4_K, False),
                (Q4_K, True),
                (TensorType.Q8_0, True),
                (TensorType.IQ1_S, True),
            ]:
                for shape in shapes_for(gpu, Problem((kind,), slabs, blocks, tokens, 0, gated)):
                    if isinstance(shape, StreamedShape):
                        assert shape.threads <= dict(shape.kernel.defines)["MOST_THREADS"]
                        most[tokens] = max(most[tokens], shape.shared_bytes)
                    elif isinstance(shape, ResidentShape):
                        most[tokens] = max(most[tokens], shape.shared_bytes)
                    else:
                        most[tokens] = max(most[tokens], shape.shared_bytes(shape.stages))
    assert max(most.values()) <= gpu.shared_bytes


@pytest.mark.parametrize("kind", TENSOR_TYPES, ids=lambda kind: kind.name)
def test_packed_weights_are_about_as_large_as_the_file(kind):
    matrix = Matrix("weight", kind, 1536, 576 if kind == TensorType.Q8_0 else 2560, read=None)
    exponents = matrix.rows  # a byte each
    assert (
        matrix.nbytes <= matmul.packed_bytes(TARGETS["gfx1151"], matrix) <= 1.04 * matrix.nbytes + exponents
    )


def test_too_many_experts_a_token_are_refused():
    make = Operands()
    program = two_layers(make, Buffer.new("live", 1, 1, I32), make.activations(1, WIDTH), used=32)
    with pytest.raises(SamebitError, match="32 experts a token"):
        lower(TARGETS["gfx1151"], program, {})
