"""Which experts each token takes, and the groups of tokens that share one (hip/matmul/routing.hip)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated

from ...memory import Buffer, Vector, ceil_div
from ...ops import Experts, Gating, LiveCount
from ...structs import HOST_ONLY, Pointer
from ..launch import WAVE, Argument, Kernel, Launch, Lowering

GROUP_HEAD = 2
CHOOSE_THREADS = 128
GROUP_THREADS = 1024
FEW_GROUP_THREADS = 256  # they leave a unit room for the experts' first product to start
MOST_ROWS_IN_ONE_LAUNCH = {"amd": GROUP_THREADS // WAVE, "nvidia": 16}
MOST_CHOOSING_ROWS = 4  # up to here, the experts' first product can route (hip/matmul/own_group.h)


@dataclass(frozen=True)
class Routing:
    live: LiveCount
    scores: Buffer
    shared_score: Buffer | None
    selection_bias: Vector | None
    mixing_scales: Vector | None
    mixing: Annotated[Buffer, Pointer("float")]  # [pick]: its weight in the mix
    groups: Annotated[Buffer, Pointer("int")]
    group_count: int
    experts: int
    used: int
    picks_per_token: int
    group_size: Annotated[int, HOST_ONLY]
    gating: Annotated[Gating, HOST_ONLY]

    @property
    def macros(self) -> dict[str, int | str]:
        """For hip/matmul/choice.h."""
        gating = "GATING_SIGMOID" if self.gating == "sigmoid" else ""
        return {"LANE_EXPERTS": ceil_div(self.experts, WAVE), "GATING": gating}


def new_router(lowering: Lowering, op: Experts, size: int) -> Routing:
    """For groups of at most `size` picks."""
    rows, experts, shared_parts = op.x.rows, op.routed.up.experts, op.shared.parts if op.shared else 0
    count = rows * op.used
    if rows > MOST_CHOOSING_ROWS:  # at worst, every expert has a group with just one pick
        count = min(count, (count + experts * (size - 1)) // size)
    count += shared_parts * ceil_div(rows, size)
    return Routing(
        op.live,
        op.scores,
        op.shared.score if op.shared else None,
        op.selection_bias,
        op.mixing_scales,
        mixing=lowering.scratch.take("mixing", 4 * rows * (op.used + shared_parts)),
        groups=replace(lowering.scratch.take("expert groups", 4 * count * (GROUP_HEAD + size)), rows=count),
        group_count=count,
        experts=experts,
        used=op.used,
        picks_per_token=op.used + shared_parts,
        group_size=size,
        gating=op.gating,
    )


def emit_routing(lowering: Lowering, router: Routing, rows: int) -> None:
    def emit(entry: str, workgroups: int, threads: int, *others: Argument) -> None:
        kernel = Kernel.of("matmul/routing.hip", entry, GROUP_SIZE=router.group_size)
        lowering.emit(
            Launch(kernel.with_options(**router.macros), (workgroups, 1, 1), threads, (router, *others))
        )

    vendor = lowering.gpu.vendor
    if rows <= MOST_ROWS_IN_ONE_LAUNCH[vendor]:
        emit("choose_and_group", 1, rows * WAVE)
        return
    chosen = lowering.scratch.take("chosen", 4 * rows * router.used)
    emit("choose_experts", ceil_div(rows * WAVE, CHOOSE_THREADS), CHOOSE_THREADS, chosen)
    threads = FEW_GROUP_THREADS if vendor == "nvidia" and rows < FEW_GROUP_THREADS else GROUP_THREADS
    emit("group_choices", ceil_div(rows * router.used, threads), threads, chosen)
