"""A program as one list of C calls."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from .. import ops
from ..backend import KernelCall, Program
from ..mamba_ops import Mamba
from ..memory import Matrix
from . import scratch
from .calls import panels
from .lowering import CpuLowering, function_name
from .pool import CallList, ThreadPool
from .weights import Weights


def _matrices(op: ops.Op) -> list[Matrix]:
    match op:
        case ops.Embed():
            return [op.weight]
        case ops.Project():
            return [target.weight for target in op.targets]
        case ops.GatedProject():
            return [op.gate, op.up]
        case ops.Experts():
            banks = [op.routed, op.shared.weights] if op.shared else [op.routed]
            return [matrix for bank in banks for matrix in (*bank.first_matrices, bank.down)]
        case _:
            return []


def _work(op: ops.Op) -> tuple[str, int, int]:
    """How the op is cut into tasks, and the bytes and operations of a full bucket."""
    match op:
        case ops.Project() | ops.GatedProject() | ops.Experts():
            rows, used = op.x.rows, op.used if isinstance(op, ops.Experts) else 1
            matrices = _matrices(op)
            nbytes = sum(m.nbytes // m.experts * min(rows * used, m.experts) for m in matrices)
            products = sum(m.rows * m.columns * min(used, m.experts) for m in matrices)
            shape = f"up to {rows} rows x {sum(map(panels, matrices))} panels x {op.x.width} columns"
            return shape, nbytes, 2 * rows * products
        case ops.Attend():
            rows, _ = scratch.attention_split(op)
            return f"segments of {scratch.SEGMENT} keys, in parallel for up to {rows} rows", 0, 0
        case ops.DeltaNet():
            states = op.table.sequences.rows * op.state.matrices.row_nbytes
            operations = 7 * op.qkv.rows * op.value_heads * ops.DELTA_DIM**2
            return f"{op.key_heads} tasks a sequence", 2 * states, operations
        case Mamba():
            states = op.table.sequences.rows * op.state.matrices.row_nbytes
            return f"{op.heads} tasks a sequence", 2 * states, op.operations
        case _:
            return "by row", 0, 0


class CpuPlan:
    def __init__(
        self, program: Program, lowering: CpuLowering, weights: Weights, pool: ThreadPool, arithmetic: str
    ):
        self.arithmetic = arithmetic
        self._ops = program
        self._lowering = lowering  # keeps alive all that the calls point to
        self._weights = weights
        self._pool = pool

    @cached_property
    def _call_list(self) -> CallList:
        """Made at the first run, which it delays about as long as a token takes. A start runs few plans."""
        return CallList(self._pool.library, [self._lowering.call(op) for op in self._ops])

    @cached_property
    def calls(self) -> Sequence[KernelCall]:
        described = []
        for op in self._ops:
            codecs = dict.fromkeys(self._weights.kernel_name(matrix) for matrix in _matrices(op))
            described.append(KernelCall(" ".join([function_name(op), *codecs]), *_work(op)))
        return described

    def run(self) -> None:
        self._pool.run(self._call_list.addresses)

    def run_direct(self) -> None:
        for index in range(len(self._ops)):
            self._pool.run(self._call_list.addresses[index : index + 1])

    def profile(self) -> list[float]:
        seconds = np.zeros(len(self._ops))
        self._pool.run(self._call_list.addresses, seconds.ctypes.data)
        return [float(each) for each in seconds]
