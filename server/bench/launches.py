"""Which servers to start for a set of cases: as few as will do, and the peer at its best."""

from __future__ import annotations

import os
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from ...engine.options import DraftMethod
from ...kernels.errors import SamebitError
from .cases import Case

OURS, AGAIN, PRECISE, PEER = "samebit", "samebit again", "samebit --precise", "llama.cpp"

SERVE = (sys.executable, "-m", "samebit", "serve")
PEER_FLAGS = ("-fa", "on", "-ub", "2048", "-b", "2048", "--backend-sampling")
PEER_MTP_FLAGS = ("--spec-type", "draft-mtp", "--spec-draft-n-max", "3", "--spec-draft-p-min", "0")
# Even for a request that declines its cache, the peer would copy states to the host before the first token.
PEER_UNCACHED_FLAGS = ("--cache-ram", "0", "--ctx-checkpoints", "0")
PEER_ON_CPU, PEER_ON_GPU = ("--device", "none"), ("-ngl", "999")


@dataclass(frozen=True)
class ServerLaunch:
    side: str
    draft: DraftMethod
    cases: tuple[Case, ...]
    command: tuple[str, ...]


@dataclass(frozen=True)
class Sides:
    device: str
    threads: int | None = None
    serve_flags: tuple[str, ...] = ()
    peer: Path | None = None  # llama-server
    peer_flags: tuple[str, ...] = ()
    precise: bool = False
    noise: bool = False  # time samebit twice

    def launches(self, model: Path, cases: list[Case], has_mtp: bool, turn: int) -> list[ServerLaunch]:
        """One round. Sides alternate within it, and a different one leads each round."""
        names = [OURS, *[PEER] * bool(self.peer), *[AGAIN] * self.noise, *[PRECISE] * self.precise]
        lead = turn % len(names)
        launches = []
        for side in names[lead:] + names[:lead]:
            launches += self._peer(model, cases, has_mtp) if side == PEER else self._ours(side, model, cases)
        return sorted(launches, key=lambda launch: ("none", "mtp", "ngram", "auto").index(launch.draft))

    def engine_flags(self, model: Path, draft: DraftMethod, context: int) -> tuple[str, ...]:
        flags = ("-m", str(model), "--device", self.device, "--draft", draft, "-c", str(context))
        return (*flags, *self._thread_flags(), *self.serve_flags)

    def _thread_flags(self) -> tuple[str, ...]:
        return ("-t", str(self.threads)) if self.threads else ()

    def _ours(self, side: str, model: Path, cases: list[Case]) -> list[ServerLaunch]:
        launches = []
        for draft in dict.fromkeys(case.draft for case in cases):
            group = tuple(case for case in cases if case.draft == draft)
            flags = self.engine_flags(model, draft, max(case.context for case in group))
            launches.append(
                ServerLaunch(side, draft, group, (*SERVE, *flags, *["--precise"] * (side == PRECISE)))
            )
        return launches

    def _peer(self, model: Path, cases: list[Case], has_mtp: bool) -> list[ServerLaunch]:
        """Where we may draft, the peer runs with MTP both on and off, and its better figure counts.

        It divides its context among its slots, so cases with several clients get a launch of their own.
        So does the one case that needs its cache.
        """
        groups: dict[tuple[DraftMethod, bool, bool], list[Case]] = defaultdict(list)
        for case in cases:
            needs = case.clients > 1, case.figure == "follow_up_ms"
            groups["none", *needs].append(case)
            if has_mtp and case.draft != "none" and case.figure in ("decode", "total", "schema"):
                groups["mtp", *needs].append(case)
        launches = []
        for (draft, _, cached), group in groups.items():
            slots, context = max(case.clients for case in group), max(case.context for case in group)
            command = (
                *(str(self.peer), "-m", str(model), "-np", str(slots), "-c", str(slots * context)),
                *PEER_FLAGS,
                *(() if cached else PEER_UNCACHED_FLAGS),
                *(PEER_ON_CPU if self.device == "cpu" else PEER_ON_GPU),
                *(PEER_MTP_FLAGS if draft == "mtp" else ()),
                *self._thread_flags(),
                *self.peer_flags,
            )
            launches.append(ServerLaunch(PEER, draft, tuple(group), command))
        return launches


def find_peer(place: Path) -> Path:
    """`place` is llama.cpp's source folder, its build folder, a release's folder, or the program."""
    for path in (place, *(place / inner / "llama-server" for inner in ("", "bin", "build/bin"))):
        if path.is_file() and os.access(path, os.X_OK):
            return path.absolute()
    raise SamebitError(f"there is no llama-server in {place}, its bin or its build/bin")
