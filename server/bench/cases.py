"""What can be measured, and the two standard tables."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Literal, cast

from ...engine.options import DraftMethod
from ...kernels.errors import SamebitError

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
REPEATS = 3
LONG_PROMPT = 8000  # from here on, a case runs once a launch
DRAFTED_PROMPTS = 8  # acceptance swings between 45% and 88% from one prompt to the next

Figure = Literal["decode", "prefill", "total", "schema", "follow_up_ms", "start_ms", "agents_ms", "image_ms"]
_IMAGE = re.compile(r"image-([1-9]\d{1,3})")
_SIZES = re.compile(
    r"([1-9]\d{0,2})x([1-9]\d{0,6})x([1-9]\d{0,5})"
    r"(?:\+(?P<follow_ups>[1-9]\d{0,2})x(?P<growth>[1-9]\d{0,5}))?(?::(?P<draft>none|mtp|ngram|auto))?"
)


@dataclass(frozen=True)
class Case:
    name: str
    figure: Figure  # the one that is compared; a rate in tokens a second, or a time
    clients: int
    prompt: int
    output: int
    draft: DraftMethod = "none"
    temperature: float = 0.0
    follow_ups: int = 0  # an agent's turns after its first
    growth: int = 0  # the tokens that each of them adds to the prompt
    image: int = 0  # the side, in pixels, of a square image that comes with the prompt

    @property
    def is_agents(self) -> bool:
        return self.figure == "agents_ms"

    @property
    def sizes(self) -> str:
        later = f"+{self.follow_ups}x{self.growth}" if self.is_agents else ""
        image = f", {self.image}x{self.image} px" if self.image else ""
        return f"{self.clients}x{self.prompt}x{self.output}{later}{image}"

    @property
    def context(self) -> int:
        """Enough for one request, with room for a chat's template, a follow-up and drafts."""
        margin = 1024 if self.figure in ("follow_up_ms", "schema", "image_ms") else 64
        longest = self.prompt + self.follow_ups * self.growth
        longest += 2 * (self.image // 32 + 1) ** 2 if self.image else 0  # an image may take half a context
        if self.is_agents:  # text is cut to length by its characters, so it may run over
            margin += longest // 16
        return longest + self.output + margin

    def repeats(self, launches: int, asked: int | None) -> int:
        """Its runs in each launch. Every run has new prompts."""
        usual = 1 if self.is_agents or self.prompt >= LONG_PROMPT else asked or REPEATS
        if asked is None and self.draft != "none" and self.figure in ("decode", "total", "schema"):
            return max(usual, -(-DRAFTED_PROMPTS // (launches * self.clients)))
        return usual


@dataclass(frozen=True)
class Preset:
    table: dict[str, tuple[str, ...]]  # each model, and its cases
    cases: tuple[Case, ...]

    def named(self, name: str) -> Case:
        """One of the preset's cases, or CLIENTSxPROMPTxOUTPUT with an optional +TURNSxGROWTH and :DRAFT."""
        for case in self.cases:
            if case.name == name:
                return case
        if image := _IMAGE.fullmatch(name):
            return replace(self.named("image"), name=name, image=int(image[1]))
        match = _SIZES.fullmatch(name)
        if not match:
            names = ", ".join(case.name for case in self.cases)
            raise SamebitError(
                f"unknown case {name!r}: use sizes such as 4x128x256:mtp, or {names}, agents, table, all"
            )
        clients, prompt, output = map(int, match.groups()[:3])
        draft = cast(DraftMethod, match["draft"] or "none")
        if match["follow_ups"]:
            later = int(match["follow_ups"]), int(match["growth"])
            return Case(name, "agents_ms", clients, prompt, output, draft, 0.0, *later)
        mostly_prompt = output <= 16 and prompt >= 16 * output
        figure: Figure = "prefill" if mostly_prompt else "total" if clients > 1 else "decode"
        return Case(name, figure, clients, prompt, output, draft)

    def select(self, model: str, names: list[str]) -> list[Case]:
        table = self.table.get(model) or next(iter(self.table.values()))
        groups = {
            "table": table,
            "agents": tuple(case.name for case in self.cases if case.is_agents),
            "all": tuple(case.name for case in self.cases),
        }
        expanded = [member for name in names for member in groups.get(name, (name,))]
        return [self.named(name) for name in dict.fromkeys(expanded)]


def _with_features(*cases: Case) -> tuple[Case, ...]:
    """Adds the cases that are in neither table."""
    mtp = next(case for case in cases if case.name == "mtp")
    return (
        *cases,
        replace(mtp, name="mtp-sampled", temperature=0.7),
        replace(mtp, name="auto", draft="auto"),
        replace(mtp, name="schema", figure="schema", draft="none"),
        replace(mtp, name="schema-mtp", figure="schema"),
        Case("follow-up", "follow_up_ms", 1, 8000, 16, "auto"),
        Case("start", "start_ms", 1, 16, 1, "auto"),
        Case("image", "image_ms", 1, 16, 1, "auto", image=1024),
    )


def _agents(prompt: int, output: int, growth: int, draft: DraftMethod, turns: dict[int, int]) -> list[Case]:
    """`turns` is by the number of clients."""
    return [
        Case(f"agents-{clients}", "agents_ms", clients, prompt, output, draft, 0.0, count - 1, growth)
        for clients, count in turns.items()
    ]


_GPU_TABLE = (
    Case("decode", "decode", 1, 128, 256),
    Case("decode-long", "decode", 1, 32768, 128),
    Case("mtp", "decode", 1, 128, 256, "mtp"),
    Case("mtp-long", "decode", 1, 26644, 256, "mtp"),
    Case("clients-8", "total", 8, 128, 256, "auto"),
    Case("clients-32", "total", 32, 128, 256, "auto"),
    Case("clients-long", "total", 8, 8192, 256, "auto"),
    Case("prefill", "prefill", 1, 4096, 16, "auto"),
    Case("prefill-long", "prefill", 1, 32768, 16),
)
PRESETS = {
    "gpu": Preset(
        dict.fromkeys(("27b", "4b", "35b-a3b"), tuple(case.name for case in _GPU_TABLE)),
        _with_features(*_GPU_TABLE, *_agents(1280, 48, 256, "auto", {1: 6, 8: 4, 32: 3})),
    ),
    "cpu": Preset(
        {
            "0.8b": ("decode", "prefill", "clients-8", "mtp"),
            "4b": ("decode", "prefill", "mtp"),
            SMOLLM: ("decode", "prefill"),
        },
        _with_features(
            Case("decode", "decode", 1, 16, 48),
            Case("prefill", "prefill", 1, 256, 2),
            Case("clients-8", "total", 8, 16, 24),
            Case("mtp", "decode", 1, 16, 128, "mtp"),
            Case("decode-long", "decode", 1, 8192, 48),
            *_agents(320, 12, 96, "none", {1: 6, 8: 3, 32: 2}),
        ),
    ),
}
