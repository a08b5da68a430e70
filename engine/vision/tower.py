"""A tower's programs, and the running of them over one image, a slice at a time."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ...kernels.backend import Backend, Plan, Program
from ...kernels.encoder_ops import AttendWithin
from ...kernels.errors import SamebitError
from ...kernels.memory import Buffer, Matrix, TensorType
from ...kernels.ops import Op, Project, Target
from ..files.model_file import ModelFile
from .gemma4 import Gemma4Embedder, Gemma4Network
from .network import Network
from .patches import PatchGrid
from .projector import Projector, ProjectorKind, read_projector
from .qwen import QwenNetwork
from .siglip import Gemma3Network, SmolVlmNetwork
from .weights import TowerWeights

_NETWORKS: dict[ProjectorKind, Callable[[TowerWeights, Projector, int], Network]] = {
    "qwen3vl_merger": QwenNetwork,
    "idefics3": SmolVlmNetwork,
    "gemma3": Gemma3Network,
    "gemma4v": Gemma4Network,
    "gemma4uv": Gemma4Embedder,
}

# The multiplies and adds of one slice, by the backend's kind: about what a small step of text costs there.
SLICE_OPERATIONS = {"cuda": 4e12, "rocm": 1e12, "cpu": 2e10, "reference": 2e10}


class NotFinite(SamebitError):
    """An image's vectors hold an infinity or a NaN."""


class Tower:
    """It needs no device, and reads only small tensors. Whatever cannot run is refused here, in one line."""

    def __init__(self, file: ModelFile, max_tokens: int) -> None:
        self.projector = read_projector(file)
        self.max_tokens = self.projector.tile_tokens or max_tokens
        weights = TowerWeights(file)
        self.network = _NETWORKS[self.projector.kind](weights, self.projector, self.max_tokens)
        self.out = self.network.out
        self.probes = Buffer.new("image probes", self.max_tokens, 4)
        *earlier, last = self.network.programs()
        self.programs: list[Program] = [*earlier, [*last, *self._probe()]]
        weights.refuse_unread()

    def grid(self, width: int, height: int) -> tuple[int, int]:
        """The rows and columns of an image's tokens. Raises SamebitError if it cannot be encoded."""
        rows, columns = self.projector.grid(width, height)
        if max(rows, columns) * self.projector.merge > self.network.longest_side:
            most = self.network.longest_side * self.projector.patch
            raise SamebitError(f"this tower takes sides of {most} pixels at most")
        return rows, columns

    def _probe(self) -> Iterator[Op]:
        """A token's vectors times zeros are NaN unless all are finite, so the host need not fetch them."""
        width = self.projector.width
        zeros = Matrix(
            "zeros", TensorType.F32, 4, width, lambda _, count: np.zeros((count, 4 * width), np.uint8)
        )
        for level in range(1 + self.projector.deepstack_levels):
            vectors, targets = self.network.level(level), (Target(zeros, self.probes),)
            yield Project(self.network.live_tokens, vectors, None, targets, accumulate=level > 0)


def operations(program: Program, share: float) -> float:
    """Its multiplies and adds, when this share of its rows is live."""
    total = 0.0
    for op in program:
        if isinstance(op, Project):
            total += 2 * share * op.x.rows * op.x.width * sum(target.weight.rows for target in op.targets)
        elif isinstance(op, AttendWithin):
            total += 4 * (share * op.q.rows) ** 2 * op.q.width
    return total


class ImageEncoder:
    """A tower on a device. `plans` are its programs, compiled."""

    def __init__(self, tower: Tower, backend: Backend, plans: Sequence[Plan]) -> None:
        self.tower, self._backend, self._plans = tower, backend, plans

    def start(self, pixels: NDArray[np.uint8]) -> ImageEncoding:
        """`pixels` is [height, width, 3]. Any earlier encoding is over, whether it had ended or not."""
        tower = self.tower
        rows, columns = tower.grid(pixels.shape[1], pixels.shape[0])
        if (tokens := rows * columns) > tower.max_tokens:
            raise SamebitError(
                f"an image of {tokens} tokens is past this tower's limit of {tower.max_tokens}"
            )
        grid = PatchGrid.of(rows, columns, tower.projector.merge)
        for buffer, values in tower.network.inputs(pixels, grid).items():
            self._backend.write(buffer, values)
        costs = (operations(program, tokens / tower.max_tokens) for program in tower.programs)
        return ImageEncoding(
            self._backend, deque(zip(self._plans, costs, strict=True)), tower.probes.take(tokens)
        )


class ImageEncoding:
    """At its end the first `tokens` rows of the tower's `out` are the image's, until the next one starts."""

    def __init__(self, backend: Backend, work: deque[tuple[Plan, float]], probes: Buffer) -> None:
        self._backend, self._work, self._probes = backend, work, probes
        self.tokens = probes.rows

    def advance(self, direct: bool = False) -> bool:
        """Runs one slice, and says whether it was the last. That one waits, and may raise NotFinite."""
        room, began = SLICE_OPERATIONS[self._backend.kind], False
        while self._work and (not began or self._work[0][1] <= room):
            plan, cost = self._work.popleft()
            plan.run_direct() if direct else plan.run()
            room, began = room - cost, True
        if self._work:
            return False
        if not np.isfinite(self._backend.fetch(self._probes)()).all():
            raise NotFinite(
                "the vision tower's vectors for an image are not finite: is the mmproj file damaged?"
            )
        return True

    def finish(self) -> None:
        while not self.advance():
            pass
