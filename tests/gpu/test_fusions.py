"""Ops that share a launch with their neighbours give the bits that they give alone, in fewer launches."""

from dataclasses import replace

import numpy as np
import pytest

from samebit.kernels import ops
from samebit.kernels.checks.check import same_bits
from samebit.kernels.checks.rig import Rig
from samebit.kernels.memory import I32, Buffer, TensorType
from samebit.kernels.table import StepTable
from tests.gpu.steps import fill_table

pytestmark = pytest.mark.slow

WIDTH = 288  # more than a block, and less than a whole wave's columns after that
Q8_0 = TensorType.Q8_0


class Layer:
    """Each method gives a program, whose inputs are all that it has made with `rows`."""

    def __init__(self, rig, bucket):
        whole = Buffer.new("table", 1, StepTable.size(bucket, 1, bucket, 8), I32)
        self.rig, self.bucket, self.table = rig, bucket, StepTable.within(whole, bucket, 1, bucket)
        self.live, self.buffers = self.table.live_rows, []

    def rows(self, width):
        self.buffers.append(self.rig.activations(self.bucket, width))
        return self.buffers[-1]

    def project(self, x):
        target = ops.Target(self.rig.matrix(Q8_0, 40, x.width), self.rows(40))
        return ops.Project(self.live, x, None, (target,))

    def normalize(self):
        x, out = self.rows(WIDTH), self.rows(WIDTH)
        return [ops.Normalize(self.live, x, self.rig.norm(WIDTH), out), self.project(out)]

    def gather(self):
        x, out = self.rows(WIDTH), self.rows(WIDTH)
        return [ops.Gather(self.table, x, out), self.project(out)]

    def pair(self):
        x, hidden, ring, out = (self.rows(width) for width in (WIDTH, WIDTH, WIDTH, 2 * WIDTH))
        norms = self.rig.norm(WIDTH), self.rig.norm(WIDTH)
        return [ops.PairWithPrevious(self.table, x, norms[0], hidden, ring, norms[1], out), self.project(out)]

    def mix_beside(self):
        x, dense, mix, scores = (self.rows(width) for width in (WIDTH, WIDTH, WIDTH, 5))
        shapes = (32, WIDTH), (32, WIDTH), (WIDTH, 32)
        routed = ops.SwiGlu(*(self.rig.matrix(Q8_0, *shape, 5) for shape in shapes))
        pair = ops.NormedPair(self.rig.norm(WIDTH), mix, self.rig.norm(WIDTH))
        return [
            ops.Experts(self.live, x, None, scores, 3, routed, None, mix),
            ops.AddRows(self.live, x, dense, self.rig.norm(WIDTH), x, pair=pair),
        ]

    def last_target(self):
        """As in latent attention, a norm of one target stands between the other and its reader."""
        x, latent, narrow = self.rows(WIDTH), self.rows(160), self.rows(96)
        targets = tuple(ops.Target(self.rig.matrix(Q8_0, out.width, WIDTH), out) for out in (latent, narrow))
        return [
            ops.Project(self.live, x, None, targets),
            ops.AddRows(self.live, None, latent, self.rig.norm(latent.width), latent),
            replace(self.project(narrow), norm=self.rig.norm(narrow.width)),
        ]

    def into_heads(self):
        heads, columns, passed = 3, 96, 64
        x, own, out = (self.rows(width) for width in (64, heads * (columns + passed), heads * (32 + passed)))
        return [
            ops.Project(self.live, x, None, (ops.Target(self.rig.matrix(Q8_0, own.width, x.width), own),)),
            ops.ProjectHeads(self.live, own, self.rig.matrix(Q8_0, 32, columns, heads), out, passed),
        ]

    def through_heads(self):
        """One head is too large for f16, so its groups' sizes have to reach the right places."""
        x, mixed, out = (self.rows(2 * width) for width in (512, 512, 256))
        norm = self.rig.norm(x.width)
        norm.weight.values[512:] *= 1e7
        return [
            ops.Normalize(self.live, x, norm, mixed),
            ops.ProjectHeads(self.live, mixed, self.rig.matrix(Q8_0, 256, 512, 2), out),
            self.project(out),
        ]


def results(layer, plans, live):
    rig, random = layer.rig, np.random.default_rng(1)
    rig.backend.write(layer.table.whole, fill_table(layer.table, 1, live, 0, live).words)
    for buffer in layer.buffers:
        rig.write(buffer, random.standard_normal((live, buffer.width), np.float32))
    for plan in plans:
        plan.run()
    return np.hstack([rig.read(buffer)[:live] for buffer in layer.buffers])


@pytest.mark.parametrize(
    ("build", "bucket", "saved"),
    [
        (Layer.normalize, 4, 1),
        (Layer.gather, 4, 1),
        (Layer.pair, 4, 1),
        (Layer.mix_beside, 4, 1),
        (Layer.last_target, 4, 1),
        (Layer.into_heads, 4, 1),
        (Layer.into_heads, 24, 0),
        (Layer.through_heads, 4, 2),
        (Layer.through_heads, 24, 1),
    ],
    ids=lambda value: getattr(value, "__name__", None),
)
def test_sharing_a_launch_changes_no_bit(gpu, build, bucket, saved):
    layer = Layer(Rig(gpu), bucket)
    program = build(layer)
    together, *apart = layer.rig.compile([program, *([op] for op in program)])
    assert sum(len(plan.calls) for plan in apart) - len(together.calls) == saved
    expected = results(layer, apart, bucket - 1)
    assert np.isfinite(expected).all()
    assert same_bits(results(layer, [together], bucket - 1), expected)
