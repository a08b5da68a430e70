"""A safetensors model's vocabulary, from tokenizer.json or tokenizer.model, in GGUF's terms."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import tokenizers
from gguf import TokenType

from ....kernels.errors import SamebitError
from ...text import splits
from ...text.schemes import BYTE_TOKEN
from ..header import quoted
from . import layout
from .sentencepiece import VocabularyEntry, read_sentencepiece

_SPLIT_NAMES = {
    (splits.QWEN35,): "qwen35",
    (splits.QWEN2,): "qwen2",
    (splits.LLAMA3,): "llama-bpe",
    ("digits", splits.GPT2): "smollm",
    (splits.GPT2,): "gpt-2",
}


@dataclass
class SourceVocabulary:
    pieces: dict[int, VocabularyEntry]
    split: str | None = None  # None for SentencePiece
    merges: list[str] = field(default_factory=list)
    space_prefix: bool = False
    opening: int | None = None  # the token that the tokenizer puts before every text
    closing: int | None = None

    def add(self, token: int, text: str, special: bool) -> None:
        if token not in self.pieces or self.pieces[token].type != TokenType.UNKNOWN:
            self.pieces[token] = VocabularyEntry(
                text, 0.0, TokenType.CONTROL if special else TokenType.USER_DEFINED
            )


def read_vocabulary(folder: Path) -> SourceVocabulary:
    if (folder / layout.TOKENIZER).exists():
        return _from_json(folder / layout.TOKENIZER)
    if not (folder / layout.SENTENCEPIECE).exists():
        raise SamebitError(f"{folder} has neither {layout.TOKENIZER} nor {layout.SENTENCEPIECE}")
    pieces, space_prefix = read_sentencepiece(folder / layout.SENTENCEPIECE)
    vocabulary = SourceVocabulary(dict(enumerate(pieces)), space_prefix=space_prefix, opening=1)
    for text, token in layout.read_json_if_there(folder / layout.ADDED_TOKENS, dict[str, int]).items():
        if token not in vocabulary.pieces:
            vocabulary.add(token, text, special=False)
    return vocabulary


def _from_json(path: Path) -> SourceVocabulary:
    try:
        source = tokenizers.Tokenizer.from_str(layout.read_text(path))
        compiled = source.compile()
    except ValueError as error:
        raise SamebitError(f"{path} is not valid: {quoted(error)}") from error
    spec = msgspec.json.decode(source.to_str())  # the library turns every older spelling into one
    model = spec["model"]
    if model["type"] != "BPE" or not (model["byte_level"] or model["byte_fallback"]):
        raise SamebitError(f"{path} holds neither byte-level BPE nor SentencePiece BPE")
    vocabulary = _byte_level(spec, path) if model["byte_level"] else _sentencepiece(spec)
    for token, added in compiled.added_tokens.items():
        vocabulary.add(token, added.content, added.special)
    bare, framed = (compiled.encode("a", add_special_tokens=add, padding=None).ids for add in (False, True))
    vocabulary.opening = framed[0] if framed[:1] != bare[:1] else None
    vocabulary.closing = framed[-1] if framed[-1:] != bare[-1:] else None
    return vocabulary


def steps_of(component: dict[str, Any] | None) -> list[dict[str, Any]]:
    if component is None:
        return []
    if component["type"] != "Sequence":
        return [component]
    return [
        step
        for part in component.get("pretokenizers") or component.get("normalizers", [])
        for step in steps_of(part)
    ]


def _split_step(step: dict[str, Any]) -> str:
    if step["type"] == "Digits" and step.get("individual_digits"):
        return "digits"
    return str(step.get("pattern", {}).get("Regex", {}).get("pattern", step["type"]))


def _byte_level(spec: dict[str, Any], path: Path) -> SourceVocabulary:
    steps = tuple(_split_step(step) for step in steps_of(spec["pre_tokenizer"]))
    if steps not in _SPLIT_NAMES:
        raise SamebitError(f"{path} has an unsupported pre-tokenizer: {quoted(' then '.join(steps))}")
    for step in steps_of(spec["normalizer"]) + steps_of(spec["piece_normalizer"]):
        if step["type"] != "NFC":
            raise SamebitError(f"{path} has the unsupported normalizer {step['type']}")
    pieces = {
        token: VocabularyEntry(text, 0.0, TokenType.NORMAL) for text, token in spec["model"]["vocab"].items()
    }
    merges = [" ".join(pair) for pair in spec["model"]["merges"]]
    return SourceVocabulary(pieces, _SPLIT_NAMES[steps], merges)


def _sentencepiece(spec: dict[str, Any]) -> SourceVocabulary:
    """The file has lost the scores, but its merges are in their order."""
    model = spec["model"]
    scores: dict[str, float] = {}
    for left, right in model["merges"]:
        scores.setdefault(left + right, -len(scores))
    pieces = {}
    for text, token in model["vocab"].items():
        kind = TokenType.BYTE if BYTE_TOKEN.fullmatch(text) else TokenType.NORMAL
        kind = TokenType.UNKNOWN if text == model.get("unk_token") else kind
        pieces[token] = VocabularyEntry(text, float(scores.get(text, -len(scores))), kind)
    steps = steps_of(spec["normalizer"]) + steps_of(spec["piece_normalizer"])
    return SourceVocabulary(
        pieces, space_prefix=any(step.get("prepend", "never") != "never" for step in steps)
    )
