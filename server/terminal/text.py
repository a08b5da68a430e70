"""Text from a model or a server stays text: nothing in it may drive the terminal."""

from __future__ import annotations

# C0 controls become their pictures, such as ␛. The rest have none: DEL, C1, and the overrides of direction.
_VISIBLE: dict[int, int | None] = {
    **{code: 0x2400 + code for code in range(0x20) if chr(code) not in "\n\t"},
    **dict.fromkeys((*range(0x7F, 0xA0), 0x202D, 0x202E, *range(0xD800, 0xE000)), 0xFFFD),
    ord("\r"): None,
}


def plain(text: str) -> str:
    """It works character by character, so a stream may be cut anywhere."""
    return text.translate(_VISIBLE)


def mended(text: str) -> str:
    """For what was typed or given as an argument, where bytes that are not UTF-8 arrive as surrogates."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


def one_line(text: str) -> str:
    """For a file's name, or words from its header, in a table."""
    return plain(text).replace("\n", "␊")
