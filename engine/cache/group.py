"""A cache group: the layers of a model that store alike."""

from __future__ import annotations

from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ...kernels.memory import Buffer
from ..protocol import Span
from .index import Hit, Node

Copy = Callable[[Buffer, Buffer], None]  # to the first, from the second


@dataclass(eq=False, slots=True, kw_only=True)
class CachedSequence:
    """What the cache knows of a sequence, and what the sequence holds in each group."""

    tokens: list[int]  # the prompt, then the reply
    computed: int = 0
    history: list[Span] = field(default_factory=list)  # the plans that first computed each position
    path: list[Node] = field(default_factory=list)  # holds the positions that it last offered to others

    pages: array[int] = field(default_factory=lambda: array("i"))
    # Likewise for sliding layers, of which it holds only those in `window`. It may be the shorter list.
    window_pages: array[int] = field(default_factory=lambda: array("i"))
    window: range = range(0)
    slot: int = 0
    replay: int = 0  # computed positions that the slot's state has logged but not taken in
    checkpoints: list[int] = field(default_factory=list)  # positions ahead at which to take one


class CacheGroup(ABC):
    """The prefix cache calls these in the order in which they stand, over a sequence's life."""

    @abstractmethod
    def memory(self) -> dict[str, int]:
        """Its lines of the memory plan, in bytes."""

    def resumable(self, hit: Hit, tokens: list[int]) -> Hit:
        """The longest part of a cached prefix from which this group can go on."""
        return hit

    def has_room(self, hit: Hit, length: int, running: int) -> bool:
        """Whether a sequence of `length` tokens can join the `running` others."""
        return True

    @abstractmethod
    def attach(self, sequence: CachedSequence, hit: Hit) -> None:
        """Gives a sequence that joins its own view of the prefix."""

    def grow(self, sequence: CachedSequence, length: int) -> int:
        """Makes room for up to `length` positions, and says how many have it."""
        return length

    def prepare(self, sequence: CachedSequence, end: int) -> None:
        """Precedes a step that writes positions up to `end`, for which `grow` has made room."""
        return

    @abstractmethod
    def advance(self, sequence: CachedSequence, stored: int) -> None:
        """Follows a step, in which the rows before `stored` became final. It may free what they outdate."""

    @abstractmethod
    def release(self, sequence: CachedSequence, resumes: bool) -> None:
        """Takes back what the sequence holds. If `resumes`, a later prompt may go on from its end."""

    @abstractmethod
    def check_integrity(self, running: Sequence[CachedSequence]) -> None: ...
