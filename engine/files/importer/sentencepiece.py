"""Reads the few fields that we need from SentencePiece's tokenizer.model, a protocol buffer."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gguf import TokenType

from ....kernels.errors import SamebitError
from .layout import read_bytes

# Field numbers and values, from sentencepiece_model.proto.
PIECE, TRAINER, NORMALIZER = 1, 2, 3
PIECE_TEXT, PIECE_SCORE, PIECE_TYPE = 1, 2, 3
TRAINER_MODEL_TYPE, BPE = 3, 2
NORMALIZER_DUMMY_PREFIX = 3

VARINT, SIZED = 0, 2
FIXED_SIZES = {1: 8, 5: 4}


@dataclass(frozen=True)
class VocabularyEntry:
    text: str
    score: float
    type: TokenType  # GGUF took its numbers from SentencePiece


def read_sentencepiece(path: Path) -> tuple[list[VocabularyEntry], bool]:
    """The pieces in order of id, and whether a space is put before the text."""
    try:
        fields = list(_fields(read_bytes(path)))
        pieces = [_piece(dict(_fields(value))) for number, value in fields if number == PIECE]
        trainer, normalizer = (dict(_fields(dict(fields).get(part, b""))) for part in (TRAINER, NORMALIZER))
    except (IndexError, KeyError, ValueError, struct.error) as error:
        raise SamebitError(f"{path} is damaged, or is not a SentencePiece model") from error
    if trainer.get(TRAINER_MODEL_TYPE) != bytes([BPE]):
        raise SamebitError(f"{path} is not a BPE model, the only kind of SentencePiece that is supported")
    return pieces, normalizer.get(NORMALIZER_DUMMY_PREFIX) != b"\0"


def _piece(fields: dict[int, bytes]) -> VocabularyEntry:
    (score,) = struct.unpack("<f", fields.get(PIECE_SCORE, bytes(4)))
    kind = TokenType(fields[PIECE_TYPE][0]) if PIECE_TYPE in fields else TokenType.NORMAL
    return VocabularyEntry(fields[PIECE_TEXT].decode(), score, kind)


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Each field's number and its undecoded value."""
    position = 0
    while position < len(message):
        key, start = _varint(message, position)
        number, encoding = divmod(key, 8)
        if encoding == VARINT:
            position = _varint(message, start)[1]
        else:
            size, start = _varint(message, start) if encoding == SIZED else (FIXED_SIZES[encoding], start)
            position = start + size
        if position > len(message):
            raise ValueError("truncated")
        yield number, message[start:position]


def _varint(message: bytes, position: int) -> tuple[int, int]:
    value = 0
    for index in range(10):
        byte = message[position + index]
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise ValueError("overlong number")
