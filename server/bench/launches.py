"""Which servers to start for a set of cases: as few as will do, and the peer at its best."""

from __future__ import annotations

import os
import sys
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from ...engine.options import DraftMethod
from ...kernels.errors import SamebitError
from .cases import LONG_PROMPT, Case
from .conversations import TEMPLATE

OURS, AGAIN, PRECISE, PEER = "samebit", "samebit again", "samebit --precise", "llama.cpp"

SERVE = (sys.executable, "-m", "samebit", "serve")
# Its sizes are all given, so fitting them to the memory would only read the model's header again.
PEER_FLAGS = ("-fa", "on", "-ub", "2048", "-b", "2048", "--backend-sampling", "--fit", "off")
PEER_MTP_FLAGS = ("--spec-type", "draft-mtp", "--spec-draft-n-max", "3", "--spec-draft-p-min", "0")
# Even for a request that declines its cache, the peer would copy states to the host before the first token.
PEER_UNCACHED_FLAGS = ("--cache-ram", "0", "--ctx-checkpoints", "0")
AGENT_FLAGS = ("--chat-template-file", str(TEMPLATE))
PEER_AGENT_FLAGS = (
    *AGENT_FLAGS,
    # Each agent names its own slot, so copying slots' states to the host would be wasted time.
    *("--no-cache-idle-slots", "--slot-prompt-similarity", "0"),
    # A parser would bring a grammar, which turns backend sampling off, and could fail on generated noise.
    *("--jinja", "--skip-chat-parsing"),
)
DRAFT_ORDER = ("none", "mtp", "ngram", "auto")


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
    peer_mtp: bool | None = None  # where samebit may draft; None is both ways
    peer_gpu: str | None = None  # as the peer names it

    def launches(
        self, model: Path, cases: list[Case], has_mtp: bool, turn: int, mmproj: Path | None = None
    ) -> list[ServerLaunch]:
        """One round. Sides alternate within it, and a different one leads each round.

        Only the cases with an image get `mmproj`, in launches of their own.
        """
        names = [OURS, *[PEER] * bool(self.peer), *[AGAIN] * self.noise, *[PRECISE] * self.precise]
        lead = turn % len(names)
        launches = []
        for sees, side in product((False, True), names[lead:] + names[:lead]):
            group = [case for case in cases if bool(case.image) == sees]
            found = self._peer(model, group, has_mtp) if side == PEER else self._ours(side, model, group)
            tower = ("--mmproj", str(mmproj), *["--no-mmproj-offload"] * (side == PEER and not self.peer_gpu))
            launches += [replace(each, command=each.command + tower * sees) for each in found]
        return sorted(launches, key=_place_in_round)

    def engine_flags(self, model: Path, draft: DraftMethod, context: int) -> tuple[str, ...]:
        flags = ("-m", str(model), "--device", self.device, "--draft", draft, "-c", str(context))
        copies = ("--copy-max", "0") if draft == "mtp" else ()  # they would flatter the head
        return (*flags, *copies, *self.thread_flags(), *self.serve_flags)

    def thread_flags(self) -> tuple[str, ...]:
        return ("-t", str(self.threads)) if self.threads else ()

    def peer_device_flags(self) -> tuple[str, ...]:
        return ("--device", self.peer_gpu, "-ngl", "999") if self.peer_gpu else ("--device", "none")

    def _ours(self, side: str, model: Path, cases: list[Case]) -> list[ServerLaunch]:
        launches = []
        for draft, agents in dict.fromkeys((case.draft, case.is_agents) for case in cases):
            group = tuple(case for case in cases if (case.draft, case.is_agents) == (draft, agents))
            flags = self.engine_flags(model, draft, max(case.context for case in group))
            command = (*SERVE, *AGENT_FLAGS * agents, *flags, *["--precise"] * (side == PRECISE))
            launches.append(ServerLaunch(side, draft, group, command))
        return launches

    def _peer(self, model: Path, cases: list[Case], has_mtp: bool) -> list[ServerLaunch]:
        """Where we may draft, the peer runs with MTP both on and off, and its better figure counts.

        It divides its context among its slots, so cases with several clients get a launch of their own,
        and another if their prompts are long. So do the cases that need its cache, and those that need the
        agents' template.
        """
        groups: dict[tuple[DraftMethod, bool, bool, bool, bool], list[Case]] = defaultdict(list)
        for case in cases:
            several = case.clients > 1
            needs = (
                several,
                several and case.prompt >= LONG_PROMPT,
                case.figure == "follow_up_ms",
                case.is_agents,
            )
            for draft in self._peer_drafts(case, has_mtp):
                groups[draft, *needs].append(case)
        launches = []
        for (draft, _, _, follow_up, agents), group in groups.items():
            slots, context = max(case.clients for case in group), max(case.context for case in group)
            command = (
                *(str(self.peer), "-m", str(model), "-np", str(slots), "-c", str(slots * context)),
                *PEER_FLAGS,
                *(PEER_AGENT_FLAGS if agents else () if follow_up else PEER_UNCACHED_FLAGS),
                *self.peer_device_flags(),
                *(PEER_MTP_FLAGS if draft == "mtp" else ()),
                *self.thread_flags(),
                *self.peer_flags,
            )
            launches.append(ServerLaunch(PEER, draft, tuple(group), command))
        return launches

    def _peer_drafts(self, case: Case, has_mtp: bool) -> tuple[DraftMethod, ...]:
        drafts = (
            has_mtp and case.draft != "none" and case.figure in ("decode", "total", "schema", "agents_ms")
        )
        if not drafts or self.peer_mtp is False:
            return ("none",)
        return ("mtp",) if self.peer_mtp else ("none", "mtp")


def _place_in_round(launch: ServerLaunch) -> tuple[int, bool]:
    """Launches that are compared run close together. Agents come last, and end with the peer's MTP."""
    if launch.cases[0].image:
        return len(DRAFT_ORDER), False
    if launch.cases[0].is_agents:
        return len(DRAFT_ORDER) + 1, launch.side == PEER and launch.draft == "mtp"
    return DRAFT_ORDER.index(launch.draft), False


def find_peer(place: Path) -> Path:
    """`place` is llama.cpp's source folder, its build folder, a release's folder, or the program."""
    for path in (place, *(place / inner / "llama-server" for inner in ("", "bin", "build/bin"))):
        if path.is_file() and os.access(path, os.X_OK):
            return path.absolute()
    raise SamebitError(f"there is no llama-server in {place}, its bin or its build/bin")
