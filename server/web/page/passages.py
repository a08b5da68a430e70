"""What the page asks to have rendered, and what it gets."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta, Struct

LONGEST_PASSAGE = 1_000_000  # characters; the page shows more than this as plain text


class Passage(Struct):
    """A reply from the start of its open block."""

    text: Annotated[str, Meta(max_length=LONGEST_PASSAGE)]
    final: bool = False  # nothing will follow


class Rendering(Struct):
    finished: list[str]  # the HTML of each block that no later text can change
    open: str = ""  # the HTML of `rest`
    rest: str = ""  # the text that the next passage starts with
