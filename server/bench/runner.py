"""Takes one model through its launches. A failure is noted, and the rest goes on."""

from __future__ import annotations

import logging
import random
from collections.abc import Callable
from dataclasses import dataclass, replace

from ...kernels.errors import SamebitError
from .cases import Case
from .launches import PEER, ServerLaunch, Sides
from .measure import Trial, medians
from .models import BenchModel
from .process import Server, started
from .results import ModelResults, Run, summarise

log = logging.getLogger(__name__)

WARM_UP = Case("warm-up", "decode", 1, 32, 8)


@dataclass(frozen=True)
class BenchRunner:
    model: BenchModel
    cases: list[Case]
    sides: Sides
    launches: int
    repeats: int | None
    free_device_bytes: Callable[[], int]
    found: ModelResults
    save: Callable[[], None]  # called whenever `found` has grown

    def run(self) -> None:
        model = self.model
        for turn in range(self.launches):
            for launch in self.sides.launches(model.file.path, self.cases, model.has_mtp, turn, model.mmproj):
                run = Run(launch.side, launch.draft, launch.command)
                self.found.runs.append(run)
                log.info("%s, round %d: %s, draft %s", self.model.name, turn + 1, launch.side, launch.draft)
                try:
                    self._launch(launch, run, turn)
                except SamebitError as error:
                    _note(run, str(error))
                    self._publish()

    def _publish(self) -> None:
        self.found.rows = [
            summarise(
                case, self.found.runs, self.model.step_bytes(case.clients, case.prompt + case.output // 2)
            )
            for case in self.cases
        ]
        self.save()

    def _launch(self, launch: ServerLaunch, run: Run, turn: int) -> None:
        free_before = self.free_device_bytes()
        with started(launch) as server:
            warm_up = self._trial(server, WARM_UP, turn)
            if launch.cases[0].image:  # with a tower, some of the peer's releases take no token ids
                first = warm_up.chat(["Hello"])
            else:
                (first,) = warm_up.complete(1, WARM_UP.prompt, WARM_UP.output)
            run.start_ms = 1000 * (first.first - server.launched)
            if launch.side != PEER:
                run.memory_plan = server.memory_plan()
            if launch.cases[0].is_agents:  # they run only once, so no median hides a first chat's costs
                self._trial(server, replace(launch.cases[0], clients=1, follow_ups=1, output=2), -1).run()
            if launch.cases[0].image:  # a tower's first image may build its kernels or its buffers
                self._trial(server, launch.cases[0], -1 - turn).run()
            for case in launch.cases:
                try:
                    if case.figure == "start_ms":
                        run.samples[case.name] = [{"start_ms": run.start_ms}]
                    else:
                        trial = self._trial(server, case, turn)
                        repeats = case.repeats(self.launches, self.repeats)
                        run.samples[case.name] = [trial.run() for _ in range(repeats)]
                    figures = medians(run.samples[case.name])
                    log.info("  %s: %s", case.name, ", ".join(f"{k} {v:,.2f}" for k, v in figures.items()))
                except SamebitError as error:
                    _note(run, f"{case.name}: {error}")
                run.peak_host_bytes = max(run.peak_host_bytes, server.peak_host_bytes())
                run.peak_device_bytes = max(run.peak_device_bytes, free_before - self.free_device_bytes())
                self._publish()

    def _trial(self, server: Server, case: Case, turn: int) -> Trial:
        return Trial(server.client, case, self.model.vocab_size, random.Random(f"{case.sizes}/{turn}"))


def _note(run: Run, error: str) -> None:
    log.error("%s", error)
    run.errors.append(error)
