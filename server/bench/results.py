"""What a benchmark found, in the form that `--json` stores."""

from __future__ import annotations

from pathlib import Path

import msgspec
from msgspec import Struct

from ...kernels.storage import replacing
from .cases import Case
from .launches import OURS, PEER
from .measure import Figures, medians

FORMAT_VERSION = 1


class Run(Struct):
    """One launch of one server."""

    side: str
    draft: str
    command: tuple[str, ...]
    samples: dict[str, list[Figures]] = {}  # by case, one for each repeat
    start_ms: float | None = None  # from the launch to the first token
    peak_host_bytes: int = 0
    peak_device_bytes: int = 0
    memory_plan: dict[str, int] = {}
    errors: list[str] = []


class Row(Struct):
    """One case: each side's medians over its launches."""

    case: Case
    sides: dict[str, Figures]
    ratios: dict[str, float]  # samebit's speed over each other side's
    bytes_per_second: dict[str, float]


class KernelTime(Struct):
    kernel: str
    shape: str
    launches: int = 0
    seconds: float = 0.0
    bytes: int = 0
    operations: int = 0


class Profile(Struct):
    case: str
    clients: int
    context: int
    tokens_each: int
    kernels: list[KernelTime]


class ModelResults(Struct):
    model: str
    generated: bool
    file_bytes: int
    rows: list[Row] = []
    runs: list[Run] = []
    profiles: list[Profile] = []
    skipped: dict[str, str] = {}


class BenchResults(Struct, kw_only=True):
    format: int = FORMAT_VERSION
    version: str
    command: str
    device: str
    read_bytes_per_second: float
    models: list[ModelResults] = []

    def errors(self) -> list[str]:
        runs = [(model, run) for model in self.models for run in model.runs]
        found = [f"{model.model}, {run.side}: {error}" for model, run in runs for error in run.errors]
        return list(dict.fromkeys(found))

    def save(self, path: Path) -> None:
        with replacing(path) as partial:
            partial.write_bytes(msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n")


def by_server(case: Case, runs: list[Run]) -> dict[tuple[str, str], Figures]:
    """For each side and way of drafting, the medians over its launches."""
    launches: dict[tuple[str, str], list[Figures]] = {}
    for run in runs:
        if case.figure in (figures := medians(run.samples.get(case.name, []))):
            launches.setdefault((run.side, run.draft), []).append(figures)
    return {server: medians(samples) for server, samples in launches.items()}


def summarise(case: Case, runs: list[Run], step_bytes: float | None) -> Row:
    """A side that ran the case in two ways, as the peer does with MTP on and off, is given its better one."""

    def speed(figures: Figures) -> float:
        return 1 / figures[case.figure] if case.figure.endswith("_ms") else figures[case.figure]

    sides: dict[str, Figures] = {}
    for (side, _), figures in by_server(case, runs).items():
        sides[side] = max(figures, sides.get(side, figures), key=speed)
    ratios = {
        side: speed(sides[OURS]) / speed(sides[side]) for side in sides if side != OURS and OURS in sides
    }
    streams_weights = case.figure in ("decode", "total", "schema")
    traffic = {
        side: sides[side]["steps"] * step_bytes
        for side in (OURS, PEER)
        if step_bytes and streams_weights and "steps" in sides.get(side, {})
    }
    return Row(case, sides, ratios, traffic)
