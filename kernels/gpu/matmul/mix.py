"""What a kernel needs to add up a token's experts (hip/matmul/mix.h)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

from ...memory import Buffer
from ...ops import Experts
from ...structs import HOST_ONLY, SPLICED, Pointer
from .operand import NO_OPERAND, Operand


@dataclass(frozen=True)
class Mix:
    outputs: Buffer | None  # [pick]
    halves: Operand  # or else the same, in the form of an operand
    mixing: Annotated[Buffer | None, Pointer("const float")]
    picks: Annotated[int, HOST_ONLY]  # of a token

    @property
    def macros(self) -> dict[str, int]:
        return {"PICKS": self.picks, "HALF_OUTPUTS": bool(self.halves.blocks)}


NO_MIX = Mix(None, NO_OPERAND, None, 0)


@dataclass(frozen=True)
class MixArguments:
    op: Annotated[Experts, SPLICED]
    mix: Mix
    operand: Operand
