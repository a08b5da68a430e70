"""Keeps recent responses in memory, for `previous_response_id`."""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import dataclass

import msgspec

from ..wire import encode
from .items import Item

CAPACITY = 128 * 2**20  # bytes of JSON
ENTRY_OVERHEAD = 1024

_items = msgspec.json.Decoder(list[Item])


@dataclass(frozen=True)
class StoredResponse:
    response: bytes
    # Its conversation, a piece for each request and each reply. Later responses share the pieces, so a
    # long chain takes room once, and outlives the responses that it started from.
    pieces: tuple[bytes, ...]
    item_ids: tuple[str, ...]

    def items(self) -> list[Item]:
        return [item for piece in self.pieces for item in _items.decode(piece)]


class ResponseStore:
    """Forgets the least recently used first."""

    def __init__(self, capacity: int = CAPACITY) -> None:
        self._capacity = capacity
        self._responses: OrderedDict[str, StoredResponse] = OrderedDict()
        self._outputs: dict[str, bytes] = {}  # the piece that holds each output item
        self._users: dict[bytes, int] = {}  # how many responses hold each piece
        self.size = 0

    def get(self, response_id: str) -> StoredResponse | None:
        if stored := self._responses.get(response_id):
            self._responses.move_to_end(response_id)
        return stored

    def item(self, item_id: str) -> Item | None:
        piece = self._outputs.get(item_id, b"[]")
        return next((item for item in _items.decode(piece) if item.id == item_id), None)

    def put(
        self, response_id: str, response: bytes, earlier: StoredResponse | None, items: bytes, output: object
    ) -> None:
        reply = encode(output)
        ids = tuple(item.id for item in _items.decode(reply) if item.id)
        stored = StoredResponse(response, (*(earlier.pieces if earlier else ()), items, reply), ids)
        self._responses[response_id] = stored
        self._outputs |= dict.fromkeys(ids, reply)
        self.size += _own_size(stored)
        for piece in stored.pieces:
            self._users[piece] = self._users.get(piece, 0) + 1
            self.size += len(piece) if self._users[piece] == 1 else 0
        while self.size > self._capacity:
            self.delete(next(iter(self._responses)))

    def delete(self, response_id: str) -> None:
        stored = self._responses.pop(response_id)
        self.size -= _own_size(stored)
        for item_id in stored.item_ids:
            del self._outputs[item_id]
        for piece in stored.pieces:
            self._users[piece] -= 1
            if not self._users[piece]:
                del self._users[piece]
                self.size -= len(piece)


def _own_size(stored: StoredResponse) -> int:
    return ENTRY_OVERHEAD + len(stored.response) + 8 * len(stored.pieces)
