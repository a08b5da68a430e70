"""Images as a tower takes them, and a cache of those: an agent sends all of its images again each turn."""

from __future__ import annotations

import hashlib
import math
import threading
from collections import OrderedDict
from dataclasses import dataclass
from functools import cached_property

from PIL import Image

from ...engine.protocol import PromptImage, image_digest
from ...engine.vision.projector import Projector
from .attachments import UnusableImage
from .decoding import decoded, file_bytes, opened
from .sizing import Resizing, Size, TokenBudget, resizing

CACHE_BYTES = 256 * 2**20  # for all of a server's models
ENTRY_OVERHEAD = 1024
DECODING_AT_ONCE = 4  # the largest image takes a gigabyte meanwhile
FILTERS = {"idefics3": Image.Resampling.LANCZOS, "gemma3": Image.Resampling.BILINEAR}  # otherwise bicubic


@dataclass(frozen=True)
class Picture:
    size: Size  # as its header gives it
    tiles: Size  # see Resizing
    parts: tuple[PromptImage, ...]  # each starts at 0, until it has a place in a prompt

    @property
    def tokens(self) -> int:
        return sum(part.end for part in self.parts)


def resized(image: Image.Image, projector: Projector, plan: Resizing) -> tuple[PromptImage, ...]:
    resample = FILTERS.get(projector.kind, Image.Resampling.BICUBIC)
    for size in plan.steps:
        image = image.resize(size, resample)
    (across, down), side = plan.tiles, projector.tile
    corners = [(column * side, row * side) for row in range(down) for column in range(across)]
    tiles = [image.crop((left, top, left + side, top + side)) for left, top in corners]
    whole = image.resize((side, side), resample) if tiles else image
    return tuple(_part(each, projector) for each in (*tiles, whole))


def _part(image: Image.Image, projector: Projector) -> PromptImage:
    (width, height), pixels = image.size, image.tobytes()
    rows, columns = projector.grid(width, height)
    digest = image_digest(pixels, width, height)
    return PromptImage(
        start=0, rows=rows, columns=columns, width=width, height=height, pixels=pixels, digest=digest
    )


class PictureCache:
    """Forgets the least recently used first. An image that failed to decode is kept as its fault."""

    def __init__(self, capacity: int) -> None:
        self.size = 0
        self._capacity = capacity
        self._entries: OrderedDict[object, Picture | str] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: object) -> Picture | str | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def put(self, key: object, entry: Picture | str) -> None:
        with self._lock:
            if key not in self._entries:
                self._entries[key] = entry
                self.size += _bytes_of(entry)
            while self.size > self._capacity:
                self.size -= _bytes_of(self._entries.popitem(last=False)[1])


def _bytes_of(entry: Picture | str) -> int:
    return ENTRY_OVERHEAD + (0 if isinstance(entry, str) else sum(len(part.pixels) for part in entry.parts))


_cache = PictureCache(CACHE_BYTES)
_decoders = threading.Semaphore(DECODING_AT_ONCE)


class PendingPicture:
    """An image whose header has been read. The cache changes what that costs, and never a result."""

    def __init__(self, text: str, projector: Projector, budget: TokenBudget) -> None:
        """Raises UnusableImage, as does `decode`."""
        self._text, self._projector, self._budget = text, projector, budget
        self._key = hashlib.sha256(text.encode()).digest(), projector, budget
        known = _cache.get(self._key)
        self._size = known.size if isinstance(known, Picture) else opened(self._data).size
        plan = resizing(projector, self._size, budget)  # a turn by EXIF changes neither figure
        self.tokens = plan.tokens
        self.pixels = max(math.prod(self._size), plan.tokens * projector.token_side**2)

    @cached_property
    def _data(self) -> bytes:
        return file_bytes(self._text)

    def decode(self) -> Picture:
        if (entry := _cache.get(self._key)) is None:
            with _decoders:
                entry = self._decode()
            _cache.put(self._key, entry)
        if isinstance(entry, str):
            raise UnusableImage(entry)
        return entry

    def _decode(self) -> Picture | str:
        try:
            image = decoded(self._data)
        except UnusableImage as fault:
            return str(fault)
        plan = resizing(self._projector, image.size, self._budget)
        return Picture(self._size, plan.tiles, resized(image, self._projector, plan))
