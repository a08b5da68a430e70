"""What the engine asks of a trained drafter."""

from __future__ import annotations

from collections.abc import Iterable

from ...kernels.backend import Program
from ...kernels.memory import Buffer
from ...kernels.ops import Op
from ...kernels.table import MAX_LOGGED_ROWS
from ..models.workspace import Pass
from ..protocol import TrainedDrafter
from ..step.buffers import PlanKey, StepBuffers
from ..step.launcher import Launcher
from ..step.limits import Limits
from ..step.sequence import Piece, Proposal, Sequence


class Drafter:
    """This one drafts nothing. A draft is accepted only on equality, so others may guess as they like.

    State on the device is claimed from the workspace's pools, and so follows cached prefixes by itself.
    """

    source: TrainedDrafter | None = None
    deepest = MAX_LOGGED_ROWS  # the most that it can draft
    default_depth = 4  # the most, with no --draft-max
    first_depth = 2  # where the policy starts
    looks_ahead = False  # it can propose and launch before the last step's tokens are known

    def plan_keys(self, limits: Limits) -> list[PlanKey]:
        """Of its own programs, smallest first."""
        return []

    def program(self, key: PlanKey, buffers: StepBuffers) -> Program:
        raise KeyError(key)

    def read_residual(self, run: Pass, layer: int, x: Buffer) -> Iterable[Op]:
        """Ops that join every step before this layer of the trunk, or after the last."""
        return ()

    def follow(self, run: Pass, buffers: StepBuffers) -> Iterable[Op]:
        """Ops that join every step after the trunk, to keep its state in line with the model's."""
        return ()

    def propose(self, sequence: Sequence, most: int) -> Proposal:
        """The batcher may take fewer tokens than it offers."""
        return Proposal()

    def launch(self, pieces: list[Piece], launcher: Launcher) -> None:
        """Makes the drafts that it proposed with no tokens: in each piece, or its entries of `sampled`."""

    def stepped(self, pieces: list[Piece], accepted: list[int]) -> None:
        """Follows each step, with all of its pieces in the order in which they ran."""
        for piece, count in zip(pieces, accepted, strict=True):
            self.kept(piece, count)

    def kept(self, piece: Piece, accepted: int) -> None:
        """Follows each step. The piece's sequence now ends with the tokens that the step gave it."""
