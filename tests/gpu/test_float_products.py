"""Float weights give one result in every tiling that a maker takes, and float32's accuracy."""

import numpy as np
import pytest

from samebit.kernels import ops
from samebit.kernels.checks.check import same_bits
from samebit.kernels.checks.rig import Rig
from samebit.kernels.gpu.lowering import lower
from samebit.kernels.memory import I32, Buffer, TensorType
from samebit.kernels.table import BUCKETS

pytestmark = pytest.mark.slow

COLUMNS, LIVE = 2208, 19  # more steps than are ever in flight, and the last of them short


@pytest.mark.parametrize(
    ("kind", "rows", "tolerance"), [(TensorType.F32, (21, 1), 5e-7), (TensorType.F16, (70,), 1e-3)]
)
def test_every_tiling_gives_the_same_bits(backend, kind, rows, tolerance):
    rig, live = Rig(backend), Buffer.new("live", 1, 1, I32)
    x, norm = rig.activations(BUCKETS[-1], COLUMNS), rig.norm(COLUMNS)
    weights = [rig.matrix(kind, count, COLUMNS) for count in rows]
    outs = [rig.activations(x.rows, count) for count in rows]
    programs = {}
    for bucket in BUCKETS:
        targets = tuple(map(ops.Target, weights, [out.take(bucket) for out in outs]))
        program = [ops.Project(live, x.take(bucket), norm, targets)]
        programs.setdefault(lower(backend.device.gpu, program, {}).launches[-1].kernel, program)
    assert len(programs) > 1

    values, results = rig.rng.standard_normal((LIVE, COLUMNS), np.float32), []
    for (op,), plan in zip(programs.values(), rig.compile(list(programs.values())), strict=True):
        count = min(LIVE, op.x.rows)
        rig.write(live, np.array([[count]], np.int32))
        rig.write(op.x, values[:count])
        for target in op.targets:
            rig.write(target.out, np.zeros((0, target.out.width), np.float32))
        plan.run()
        results.append(np.hstack([rig.read(target.out.take(count)) for target in op.targets]))
    assert all(same_bits(result, results[-1][: len(result)]) for result in results)

    exact = values.astype(np.float64)
    exact *= norm.weight.values / np.sqrt(np.mean(exact**2, axis=1, keepdims=True) + norm.eps)
    dtype = np.float32 if kind == TensorType.F32 else np.float16
    exact = exact @ np.vstack([weight.read(0, weight.rows).view(dtype) for weight in weights]).T
    assert np.linalg.norm(results[-1] - exact) < tolerance * np.linalg.norm(exact)
