"""Turns an op into its C function's name and packed arguments."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from .. import ops, sparse_ops
from ..encoder_ops import AttendWithin
from ..mamba_ops import Mamba
from ..memory import Region, Vector
from . import calls, scratch
from .pages import Memory
from .weights import Weights

# A call that has working memory is declared as its op's name and "Call".
_NAMES = {declared.__name__.removesuffix("Call"): name for name, declared in calls.FUNCTIONS.items()}


def function_name(op: ops.Op) -> str:
    return (
        "shortlist" if isinstance(op, ops.Project) and scratch.shortlists(op) else _NAMES[type(op).__name__]
    )


class CpuLowering:
    """Binds ops to addresses. It holds the memory that they point to, so plans must hold it."""

    def __init__(
        self, regions: Mapping[Region, Memory], weights: Weights, arena: Memory, threads: int
    ) -> None:
        self._held = (list(regions.values()), arena)
        self._space = calls.AddressSpace(weights.starts(), weights.matrices)
        self._space.starts.update((region, memory.ctypes.data) for region, memory in regions.items())
        self._arena = arena.ctypes.data
        self._threads = threads
        self._taps: dict[Vector, NDArray[np.float32]] = {}

    def call(self, op: ops.Op) -> tuple[str, bytes]:
        call = self._with_working_memory(op, scratch.lay_out(op, self._threads, self._arena)[0])
        return function_name(op), calls.C.pack(call, self._space)

    def _with_working_memory(self, op: ops.Op, areas: Mapping[str, int]) -> object:
        match op:
            case ops.Project():
                count = sum(calls.panels(target.weight) for target in op.targets)
                return calls.ProjectCall(
                    op, _staging("input", areas, op.x.width), count, areas.get("peaks", 0)
                )
            case ops.ProjectHeads():
                return calls.ProjectHeadsCall(op, _staging("input", areas, op.weight.columns))
            case ops.GatedProject():
                return calls.GatedProjectCall(op, _staging("input", areas, op.x.width))
            case ops.Experts():
                shared = [_bank("shared", op.shared.weights, op.shared.parts, areas)] if op.shared else []
                return calls.ExpertsCall(op, (_bank("routed", op.routed, op.used, areas), *shared))
            case ops.Attend():
                return calls.AttendCall(op, *scratch.attention_split(op), areas["partials"])
            case ops.DeltaNet():
                if op.conv not in self._taps:
                    self._taps[op.conv] = np.ascontiguousarray(op.conv.values.reshape(-1, ops.CONV_TAPS).T)
                drafts = op.state.max_drafts
                return calls.DeltaNetCall(
                    op,
                    taps=self._taps[op.conv].ctypes.data,
                    ring_length=op.state.ring_length(drafts),
                    log_length=op.state.log_length(drafts),
                )
            case Mamba():
                return calls.MambaCall(op, areas["prepared"], scratch.prepared_stride(op))
            case sparse_ops.ChooseBlocks():
                return calls.ChooseBlocksCall(op, areas["queries"], areas["scores"], op.keys.most_blocks)
            case sparse_ops.SparseAttend():
                return calls.SparseAttendCall(op, areas["partials"], scratch.sparse_segments(op))
            case ops.Sample():
                return calls.SampleCall(
                    op,
                    workspaces=areas["workspaces"],
                    padded_width=scratch.padded_vocabulary(op),
                    surveys=areas["surveys"],
                    stretches=scratch.stretches(op),
                )
            case AttendWithin():
                return calls.AttendWithinCall(op, areas["staged"])
            case _:
                return op


def _staging(name: str, areas: Mapping[str, int], columns: int) -> calls.Staging:
    return calls.Staging(areas.get(f"{name}.parts", 0), areas.get(f"{name}.values", 0), columns)


def _bank(name: str, weights: ops.SwiGlu, used: int, areas: Mapping[str, int]) -> calls.Bank:
    return calls.Bank(
        weights,
        experts=weights.up.experts,
        used=used,
        picks=areas[f"{name}.picks"],
        groups=areas[f"{name}.groups"],
        input=_staging(f"{name}.input", areas, weights.up.columns),
        hidden=_staging(f"{name}.hidden", areas, weights.down.columns),
        outputs=areas[f"{name}.outputs"],
    )
