"""Times a plan on a device: whole, and by groups of like launches."""

from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from samebit.kernels import ops
from samebit.kernels.gpu import probes
from samebit.kernels.gpu.launch import Launch
from samebit.kernels.gpu.tuning.workload import noise
from samebit.kernels.memory import U8, Buffer

from .cases import matches

EVICTING_BYTES = 128 << 20  # beyond any last cache
REPLAY_SECONDS, MOST_REPLAYS = 0.03, 5
# Events blur short launches and keep them from overlapping, so these are also timed as a graph of their own.
SHORT_SECONDS, SHORTEST_CHAIN = 300e-6, 4
COMPARED_LOGITS = 4096


@dataclass
class Group:
    """Launches that differ only in their layer."""

    launch: Launch
    places: list
    apart: float = 0  # the mean seconds of each, between events in the plan's own order
    chained: float | None = None  # the same in a graph of these alone, from cold caches

    @property
    def each(self):
        return self.apart if self.chained is None else self.chained

    @property
    def seconds(self):
        return self.each * len(self.places)


@dataclass
class Profile:
    seconds: float  # of the whole plan, as a graph
    launches: int
    groups: list
    logits: np.ndarray  # some, after one run from a fixed state
    spread: tuple | None  # of the rows over the experts


def _groups(launches):
    groups = {}
    for place, launch in enumerate(launches):
        form = launch.kernel, launch.grid, launch.threads, launch.nbytes, launch.operations, launch.choice
        groups.setdefault(form, Group(launch, [])).places.append(place)
    return list(groups.values())


class Timer:
    def __init__(self, backend, chains=True):
        self._backend, self._device, self._chains = backend, backend.device, chains
        self._noise = noise(backend)
        blocks = EVICTING_BYTES // probes.READ_BLOCK
        other = Buffer.new("evicting", blocks, probes.READ_BLOCK, U8)
        backend.allocate([other.region])
        self._fill(other.region)
        self._evict = self._device.bind([Launch(probes.READ_MEMORY, (blocks, 1, 1), 256, (other, other))])

    def _fill(self, region):
        driver, start = self._device.driver, self._device.addresses[region]
        if done := min(region.nbytes, self._noise.width):
            driver.copy(start, self._device.address(self._noise), done)
        while done < region.nbytes:
            driver.copy(start + done, start, min(done, region.nbytes - done))
            done *= 2

    def _graph_seconds(self, calls, replays):
        driver = self._device.driver
        with ExitStack() as owner:
            graph = driver.capture(calls, owner)
            marks = [[driver.event(owner, timed=True) for _ in range(2)] for _ in range(replays)]
            for start, end in marks:
                self._evict.run()
                driver.record(start)
                driver.replay(graph)
                driver.record(end)
            driver.synchronize()
            return min(driver.seconds_between(*pair) for pair in marks)

    def whole(self, lowering, expected_seconds):
        self._backend.prepare([lowering])
        bound = self._device.bind(lowering.launches)
        return self._graph_seconds(bound.calls, _replays(expected_seconds))

    def profile(self, subject, lowering, regions, wanted=lambda launch: True):
        """`regions` are the program's. Only the groups that are `wanted`, and match, are kept."""
        self._backend.prepare([lowering])
        bound, host = self._device.bind(lowering.launches), subject.step.host
        for region in regions:
            self._fill(region)
        self._backend.write(host.table.whole, host.words)
        apart = probes.seconds_of_each(self._device, bound.calls)
        last_row = subject.steps.buffers.logits.take(1, int(host.counts["logit_rows"][0]) - 1)
        logits = self._backend.fetch(last_row.columns(min(last_row.width, COMPARED_LOGITS)))()
        spread = self._spread(subject)
        seconds = self._graph_seconds(bound.calls, _replays(sum(apart)))
        groups = _groups(lowering.launches)
        groups = [group for group in groups if wanted(group.launch) and matches(group.launch, subject.only)]
        for group in groups:
            group.apart = sum(apart[place] for place in group.places) / len(group.places)
        if self._chains:
            self._time_chains(bound.calls, groups)
        return Profile(seconds, len(apart), groups, logits, spread)

    def _time_chains(self, calls, groups):
        """The plan is run up to each group's first launch, which may need what scratch memory then holds.

        It starts afresh each time, since a chain spoils the residual, and with it the routing.
        """
        for group in groups:
            if group.apart < SHORT_SECONDS and len(group.places) >= SHORTEST_CHAIN:
                for call in calls[: group.places[0]]:
                    self._device.driver.launch(call)
                chain = [calls[place] for place in group.places]
                group.chained = self._graph_seconds(chain, 2) / len(chain)

    def _spread(self, subject):
        """How many of the last layer's experts have a row, and the most rows that one has."""
        program, host = subject.step
        if not (layers := [op for op in program if isinstance(op, ops.Experts)]):
            return None
        scores = layers[-1].scores.take(int(host.counts["rows"][0]))
        values = self._backend.fetch(scores.whole_rows)()[:, : scores.width]
        loads = np.bincount(np.argsort(-values)[:, : layers[-1].used].ravel())
        return np.count_nonzero(loads), loads.max()


def _replays(seconds):
    return max(1, min(MOST_REPLAYS, int(REPLAY_SECONDS / max(seconds, 1e-6))))
