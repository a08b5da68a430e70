"""What a file is called. Its name is a digest of all that its bytes depend on, so there is no index."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Iterable

from ....kernels.table import PAGE_TOKENS

PAGES, STATES = "pages", "states"
FIRST_STAND_IN = 2**32  # from here on a token stands for a row of an image, and holds its digest


class FileNames:
    """For one sequence, whose tokens only ever grow. Any thread may ask."""

    def __init__(self, space: str, tokens: list[int]) -> None:
        """`space` is a digest of the format, the fingerprint and the layout."""
        self._prefix, self._tokens = prefix_of(space), tokens
        self._keys = [bytes.fromhex(space)]  # each covers the pages before its index

    def pages(self, first: int, end: int) -> list[str]:
        return [f"{PAGES}/{self._prefix}{key.hex()}" for key in self._reach(end)[first + 1 : end + 1]]

    def state(self, position: int) -> str:
        whole = position // PAGE_TOKENS
        key = _chained(self._reach(whole)[whole], self._tokens[whole * PAGE_TOKENS : position])
        return f"{STATES}/{self._prefix}{position}-{key.hex()}"

    def states_among(self, names: Iterable[str], most: int) -> list[int]:
        """The positions, up to `most` and ascending, at which these files hold this sequence's state."""
        ours = {name for name in names if name.startswith(f"{STATES}/{self._prefix}")}
        positions = {int(field) for name in ours if (field := name.split("-")[1]).isdecimal()}
        return [
            position for position in sorted(positions) if position <= most and self.state(position) in ours
        ]

    def _reach(self, pages: int) -> list[bytes]:
        keys = self._keys
        if len(keys) <= pages:
            keys = list(keys)  # another thread may be extending them too
            for start in range((len(keys) - 1) * PAGE_TOKENS, pages * PAGE_TOKENS, PAGE_TOKENS):
                keys.append(_chained(keys[-1], self._tokens[start : start + PAGE_TOKENS]))
            self._keys = keys
        return keys


def prefix_of(space: str) -> str:
    return f"{space[:16]}-"


def _chained(key: bytes, tokens: list[int]) -> bytes:
    """Clients choose the tokens, so a collision must be out of their reach."""
    if max(tokens, default=0) < FIRST_STAND_IN:
        return hashlib.sha256(key + struct.pack(f"<{len(tokens)}I", *tokens)).digest()
    return hashlib.sha256(key + b"".join(map(_spelled, tokens))).digest()


def _spelled(token: int) -> bytes:
    """A stand-in starts with the bytes of an id that no vocabulary reaches."""
    if token < FIRST_STAND_IN:
        return token.to_bytes(4, "little")
    return b"\xff" * 4 + (token - FIRST_STAND_IN).to_bytes(32, "little")
