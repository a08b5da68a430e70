"""Runs the tower between steps, for the images that running sequences are about to read.

Their vectors wait in one buffer of a fixed size. A sequence holds only those that come next in its prompt,
so it can always use them up, and then any image fits. The rest of the buffer keeps what was used lately.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from ...kernels.backend import Backend
from ...kernels.errors import SamebitError
from ..models.images import ImageBuffers
from ..protocol import Job, JobError, Output
from ..vision.tower import ImageEncoder, ImageEncoding, NotFinite
from .prompt_images import ImageRun, PromptImages
from .sequence import NO_HORIZON, Sequence

TOWER_SHARE = 1.0  # between two steps the tower has one slice, or as many as fill this much of a step's time
LONGEST_TURN = 0.25  # seconds

# An image's stand-in, and for a job that takes nothing from caches, its mark.
Key = tuple[int, object]


@dataclass(slots=True)
class _Task:
    key: Key
    encoding: ImageEncoding
    done: bool = False  # its vectors wait in the tower for room


class VectorStore:
    """Runs of rows in a buffer, the least recently used first."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self.held: dict[Key, range] = {}

    def use(self, key: Key) -> range | None:
        if rows := self.held.pop(key, None):
            self.held[key] = rows
        return rows

    def place(self, key: Key, count: int, needed: Collection[Key]) -> range | None:
        """Drops others to make room, but none that are needed."""
        if self._gap([self.held[each] for each in needed], count) is None:
            return None
        while (first := self._gap(self.held.values(), count)) is None:
            del self.held[next(each for each in self.held if each not in needed)]
        self.held[key] = range(first, first + count)
        return self.held[key]

    def _gap(self, taken: Collection[range], count: int) -> int | None:
        first = 0
        for rows in sorted(taken, key=lambda rows: rows.start):
            if rows.start - first >= count:
                break
            first = rows.stop
        return first if first + count <= self._rows else None


class ImageQueue:
    def __init__(
        self,
        encoder: ImageEncoder,
        identity: str,
        backend: Backend,
        buffers: ImageBuffers,
        reach: int,
    ) -> None:
        """An image is wanted once it starts within `reach` rows of what its sequence has computed."""
        self._tower, self._encoder, self.identity = encoder.tower, encoder, identity
        self._backend, self._buffers, self._reach = backend, buffers, reach
        self._store = VectorStore(buffers.vectors.rows)
        self._task: _Task | None = None
        backend.write(buffers.rows, np.zeros(buffers.rows.nbytes, np.uint8))  # as the launcher expects

    def images_of(self, job: Job) -> PromptImages:
        if job.prompt_logprobs:
            raise SamebitError("a prompt with images cannot be scored: an image's rows are no tokens")
        free, most = 0, self._tower.max_tokens
        for number, image in enumerate(job.images, 1):
            if not free <= image.start < image.end < len(job.prompt):
                raise SamebitError(f"image {number} overlaps another, or the end of the prompt")
            if len(image.pixels) != 3 * image.width * image.height:
                raise SamebitError(f"image {number} does not have {image.width}x{image.height} RGB pixels")
            if self._tower.grid(image.width, image.height) != (image.rows, image.columns):
                raise SamebitError(
                    f"image {number} does not give {image.rows} rows of {image.columns} tokens"
                )
            if image.end - image.start > most:
                raise SamebitError(
                    f"image {number} has {image.end - image.start} tokens, and at most {most} fit"
                )
            free = image.end
        return PromptImages(job.images, self._buffers.spec, self.identity)

    def forget(self) -> None:
        """Vectors that are still needed will be made again."""
        self._store.held.clear()

    def work(
        self,
        running: list[Sequence],
        step_seconds: float,
        before_slice: Callable[[], None],
        output: Callable[[Sequence], Output],
        direct: bool,
    ) -> Sequence | None:
        """Sets the sequences' horizons. Gives one that must end, whose output says why.

        With `direct`, the tower is launched kernel by kernel.
        """
        readers = [each for each in running if each.images]
        until, may_go_on = time.monotonic() + min(TOWER_SHARE * step_seconds, LONGEST_TURN), True
        while True:
            needed, missing = self._survey(readers)
            task = self._task = self._task_for(missing)
            if task is None:
                return None
            waiting = [sequence for sequence, run in missing.items() if _key(sequence, run) == task.key]
            if task.done:
                if not self._keep(task, needed):
                    return None
            elif may_go_on:
                before_slice()
                report = output(waiting[0])
                try:
                    task.done = task.encoding.advance(direct)
                except NotFinite as error:
                    self._task = None
                    report.fail(JobError("not_finite", str(error)))
                    return waiting[0]
                self._backend.fetch(self._buffers.rows.take(1))()  # or a GPU would queue all slices at once
                report.encoded += task.done
                may_go_on = time.monotonic() < until
            else:
                for sequence in waiting:  # the rows before the image can share its step
                    sequence.horizon = sequence.computed
                return None

    def _survey(self, readers: list[Sequence]) -> tuple[set[Key], dict[Sequence, ImageRun]]:
        """The held vectors that come next in some prompt, and the image that each prompt wants after them."""
        needed, missing = set(), {}
        for sequence in readers:
            assert sequence.images
            sequence.horizon = NO_HORIZON
            for run in sequence.images.after(sequence.computed):
                wanted = run.start < sequence.computed + self._reach
                if not wanted or not (rows := self._store.use(_key(sequence, run))):
                    sequence.horizon = run.start
                    if wanted:
                        missing[sequence] = run
                    break
                run.vectors = rows.start
                needed.add(_key(sequence, run))
        return needed, missing

    def _task_for(self, missing: dict[Sequence, ImageRun]) -> _Task | None:
        """The one in hand, unless its sequence has left. Otherwise the first in line's."""
        if self._task and any(_key(*each) == self._task.key for each in missing.items()):
            return self._task
        if not missing:
            return None
        sequence, run = next(iter(missing.items()))
        pixels = np.frombuffer(run.image.pixels, np.uint8).reshape(run.image.height, run.image.width, 3)
        return _Task(_key(sequence, run), self._encoder.start(pixels))

    def _keep(self, task: _Task, needed: set[Key]) -> bool:
        if rows := self._store.place(task.key, task.encoding.tokens, needed):
            self._backend.copy(
                self._buffers.vectors.take(len(rows), rows.start), self._tower.out.take(len(rows))
            )
        return bool(rows)


def _key(sequence: Sequence, run: ImageRun) -> Key:
    assert sequence.images
    return run.stand_in, None if sequence.job.use_cache else sequence.images.owner
