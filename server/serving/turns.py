"""Whose sequence starts next, and whether the queue has room for another request."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Collection, Iterable

from .request import Request, ScheduledJob

SHARES = 4  # a request counts for at most one of this many parts of the queue
OVERFLOW = 2  # urgent requests may fill the queue this many times over


class Turns:
    """The jobs that wait. The most urgent go first, and then the request with the fewest running."""

    def __init__(self) -> None:
        # For each priority, a line of requests. The inner dicts are ordered sets.
        self._lines: dict[int, OrderedDict[Request, OrderedDict[ScheduledJob, None]]] = {}
        self._count = 0

    def __len__(self) -> int:
        return self._count

    @property
    def priority(self) -> int:
        """Of the job that is next."""
        return min(self._lines)

    def add(self, scheduled: ScheduledJob, first: bool = False) -> None:
        request = scheduled.request
        line = self._lines.setdefault(request.priority, OrderedDict())
        line.setdefault(request, OrderedDict())[scheduled] = None
        self._count += 1
        if first:
            line.move_to_end(request, last=False)
            line[request].move_to_end(scheduled, last=False)

    def discard(self, scheduled: ScheduledJob) -> None:
        request = scheduled.request
        line = self._lines.get(request.priority)
        if line and scheduled in line.get(request, ()):
            del line[request][scheduled]
            self._count -= 1
            if not line[request]:
                del line[request]
            if not line:
                del self._lines[request.priority]

    def take(self, running: Counter[Request]) -> ScheduledJob:
        line = self._lines[self.priority]
        scheduled = next(iter(line[min(line, key=lambda request: running.get(request, 0))]))
        self.discard(scheduled)
        return scheduled

    def end_turn(self, request: Request) -> None:
        """One of its sequences has left the engine, so it goes behind those that came meanwhile."""
        if (line := self._lines.get(request.priority)) and request in line:
            line.move_to_end(request)


def has_room(new: Request, others: Collection[Request], room: int) -> bool:
    """Whatever its size, a request counts for a share at most, and less urgent ones do not keep it out."""
    share = max(room // SHARES, 1)

    def places(requests: Iterable[Request]) -> int:
        return sum(min(request.unfinished, share) for request in (new, *requests))

    ahead = (request for request in others if request.priority <= new.priority)
    return places(ahead) <= room and places(others) <= OVERFLOW * room
