"""The groups that routing forms, read back from the device."""

from collections import Counter

import numpy as np
import pytest

from samebit.kernels import ops
from samebit.kernels.checks.rig import Rig
from samebit.kernels.gpu.launch import WAVE, Lowering
from samebit.kernels.gpu.matmul.routing import GROUP_HEAD, emit_routing, new_router
from samebit.kernels.memory import I32, Buffer, Matrix, TensorType

pytestmark = pytest.mark.slow

EXPERTS, USED, SHARED_PARTS, SIZE = 70, 7, 2, 16


def bank(experts):
    matrix = Matrix("weights", TensorType.Q8_0, 32, 32, read=None, experts=experts)
    return ops.SwiGlu(None, matrix, matrix)


def routed(gpu, bucket, values):
    """Each group's expert and its choices."""
    rig, live = Rig(gpu), Buffer.new("live", 1, 1, I32)
    scores, shared = rig.activations(bucket, EXPERTS), ops.SharedExpert(bank(SHARED_PARTS), None)
    op = ops.Experts(live, rig.activations(bucket, 32), None, scores, USED, bank(EXPERTS), shared)
    lowering = Lowering(gpu.device.gpu, [op])
    router = new_router(lowering, op, SIZE)
    emit_routing(lowering, router, bucket)
    gpu.allocate([live.region, scores.region])
    gpu.prepare([lowering])
    rig.write(live, np.array([[len(values)]], np.int32))
    rig.write(scores, values)
    bound = gpu.device.bind(lowering.launches)
    bound.run()
    records = gpu.fetch(router.groups.take(1))().view(np.int32).reshape(-1, GROUP_HEAD + SIZE)
    return [(record[0], record[GROUP_HEAD : GROUP_HEAD + record[1]]) for record in records]


@pytest.mark.parametrize(("bucket", "live"), [(16, 13), (32, 29), (48, 0), (512, 401)])
def test_every_pick_is_in_one_group_of_its_expert_and_groups_are_full(gpu, bucket, live):
    """Scores tie often, and one expert is in most tokens. The largest bucket takes several workgroups."""
    values = np.rint(3 * np.random.default_rng(0).standard_normal((live, EXPERTS), np.float32))
    values[:, 40] += 6
    best = np.argsort(-values, kind="stable")[:, :USED]
    wanted = [
        (expert, token * WAVE + rank)
        for token in range(live)
        for rank, expert in enumerate([*best[token], *range(EXPERTS, EXPERTS + SHARED_PARTS)])
    ]
    groups = routed(gpu, bucket, values)
    assert sorted((expert, choice) for expert, choices in groups for choice in choices) == sorted(wanted)
    fewest = sum(-(-count // SIZE) for count in Counter(expert for expert, _ in wanted).values())
    assert [len(choices) > 0 for _, choices in groups] == [index < fewest for index in range(len(groups))]
