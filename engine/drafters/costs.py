"""What a step of decoders costs by its number of rows, as measured on this device and model."""

from __future__ import annotations

from dataclasses import dataclass

from ...kernels.table import bucket_for

STALE = 256  # steps after which a bucket's time is forgotten, so that one slow spell does not bar it for good
# Outside the measured rows, time goes with these powers of the rows. Both are hopeful, so sizes get tried.
POWER_ABOVE, POWER_BELOW = 0.25, 0.75


def smoothed(known: float, seconds: float) -> float:
    """Interruptions only ever add time, so a quick step says more than a slow one."""
    return known + (0.5 if seconds < known else 0.1) * (min(seconds, 2 * known) - known)


@dataclass(slots=True)
class _Point:
    rows: int
    seconds: float
    step: int  # when it was last measured
    trusted: bool = False  # a plan's first run is slow


class RowCosts:
    """For steps with about equally many sequences and as much context. It keeps a point in each bucket."""

    def __init__(self) -> None:
        self._points: dict[int, _Point] = {}
        self._steps = 0

    def timed(self, rows: int, seconds: float) -> None:
        self._steps += 1
        bucket = bucket_for(rows)
        if (point := self._points.get(bucket)) is None or self._steps - point.step > STALE:
            self._points[bucket] = _Point(rows, seconds, self._steps, trusted=point is not None)
            return
        seconds = smoothed(self.seconds(rows), seconds) if point.trusted else min(point.seconds, seconds)
        self._points[bucket] = _Point(rows, seconds, self._steps, trusted=True)

    def seconds(self, rows: int) -> float:
        """With nothing measured, only the ratios mean anything."""
        below = above = None
        for point in self._points.values():
            if point.trusted and self._steps - point.step <= STALE:
                if point.rows <= rows and (not below or point.rows > below.rows):
                    below = point
                if point.rows > rows and (not above or point.rows < above.rows):
                    above = point
        if below and above:
            share = (rows - below.rows) / (above.rows - below.rows)
            return below.seconds + share * (above.seconds - below.seconds)
        if above:
            return float(above.seconds * (rows / above.rows) ** POWER_BELOW)
        return float(below.seconds * (rows / below.rows) ** POWER_ABOVE if below else rows**POWER_ABOVE)
