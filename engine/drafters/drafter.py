"""What the engine asks of a source of drafts."""

from __future__ import annotations

from collections.abc import Iterable

from ...kernels.backend import Program
from ...kernels.ops import Op
from ..models.workspace import Pass
from ..step.buffers import PlanKey, StepBuffers
from ..step.launcher import Launcher
from ..step.limits import Limits
from ..step.sequence import Piece, Proposal, Sequence


class Drafter:
    """This one drafts nothing. A draft is accepted only on equality, so others may guess as they like.

    State on the device is claimed from the workspace's pools, and so follows cached prefixes by itself.
    """

    def plan_keys(self, limits: Limits) -> list[PlanKey]:
        """Of its own programs, smallest first."""
        return []

    def program(self, key: PlanKey, buffers: StepBuffers) -> Program:
        raise KeyError(key)

    def follow(self, run: Pass, buffers: StepBuffers) -> Iterable[Op]:
        """Ops that join every step after the trunk, to keep its state in line with the model's."""
        return ()

    def propose(self, sequence: Sequence, most: int) -> Proposal:
        """The policy and the batcher may take fewer tokens than it offers."""
        return Proposal()

    def launch(self, pieces: list[Piece], launcher: Launcher) -> None:
        """Makes the drafts that it proposed with no tokens, at each piece's entries of `sampled`."""

    def kept(self, piece: Piece, accepted: int) -> None:
        """Follows each step. The piece's sequence now ends with the tokens that the step gave it."""
