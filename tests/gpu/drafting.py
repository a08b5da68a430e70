"""A draft's last two ops by themselves, and what the whole matrix would have chosen."""

import numpy as np

from samebit.kernels.checks.drafts import draft_program
from samebit.kernels.checks.rig import Rig
from samebit.kernels.reference.backend import ReferenceBackend
from samebit.kernels.table import RESULT, HostTable, bucket_for
from samebit.kernels.tensor_types import dequantize


def _sample(backend, plan, op, settings, first_seed):
    host, rows = HostTable(op.table), len(settings)
    host.counts[0] = (rows, 1, rows, rows)
    for row, chosen in enumerate(settings):
        defaults = {"forced": -1, "mask": -1, "top_p": 1.0, "seed": first_seed + row, "position": 7}
        for name, value in (defaults | chosen).items():
            host.samples[name][row] = value
    host.samples["destination"][:rows] = np.arange(rows)[::-1]
    backend.write(op.table.whole, host.used(0))
    plan.run()
    results = backend.fetch(op.results)().reshape(-1).view(RESULT)[:rows]
    assert np.array_equal(backend.fetch(op.sampled)()[0, :rows][::-1], results["token"])
    return results


class Head:
    def __init__(self, backend, matrix, rows, norm=None):
        self._rig, self._program = Rig(backend), draft_program(matrix, bucket_for(rows), norm)
        (self.plan,) = self._rig.compile([self._program])
        self._matrix, self._norm = matrix, norm

    def drafts(self, x, settings, first_seed=0):
        """A RESULT for each row, which has a dict of its SAMPLE's fields."""
        self._rig.write(self._program[0].x, x)
        return _sample(self._rig.backend, self.plan, self._program[1], settings, first_seed)

    def exact_logits(self, x):
        matrix, norm = self._matrix, self._norm
        if norm:
            x = x / np.sqrt((x**2).mean(1, keepdims=True) + norm.eps) * norm.weight.values
        scale = matrix.scales.values[0] if matrix.scales else 1
        return x @ dequantize(matrix.read(0, matrix.rows), matrix.type).T * scale

    def chosen_from(self, logits, settings, first_seed=0):
        """By the reference's sampler."""
        rig, op = Rig(ReferenceBackend()), draft_program(self._matrix, len(logits))[1]
        (plan,) = rig.compile([[op]])
        rig.write(op.logits, logits)
        return _sample(rig.backend, plan, op, settings, first_seed)
