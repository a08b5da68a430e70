"""An encoder's WordPiece, Unigram or byte-level vocabulary, as the GGUF keys that llama.cpp has for it."""

from __future__ import annotations

import base64
from pathlib import Path
from typing import Any

import msgspec
import tokenizers
from gguf import GGUFWriter, TokenType
from msgspec import Struct

from .....kernels.errors import SamebitError
from ....text.schemes import CONTINUATION, SPACE_MARK, wordpiece_encoder
from ...header import quoted
from .. import layout
from ..sentencepiece import VocabularyEntry
from ..text_keys import padded_pieces
from ..vocabulary import SourceVocabulary, read_vocabulary, steps_of

_BERT_MARKS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
_LOWERCASE, _STRIP_ACCENTS = (f"tokenizer.ggml.normalizer.{key}" for key in ("lowercase", "strip_accents"))


class _Casing(Struct):
    """In tokenizer_config.json. BERT's tokenizer takes these over what its tokenizer.json says."""

    do_lower_case: bool | None = None
    strip_accents: bool | None = None


def add_vocabulary(header: GGUFWriter, folder: Path, size: int, lowercase: bool) -> None:
    """With `lowercase`, sentence-transformers lowers a text before the tokenizer sees it."""
    spec, frame = _read_tokenizer(folder)
    kind = spec["model"]["type"]
    if kind == "WordPiece":
        vocabulary = _wordpiece(header, folder, spec, lowercase)
    elif kind == "Unigram":
        vocabulary = _unigram(header, folder, spec, lowercase)
    else:
        vocabulary = _byte_level(header, folder, lowercase)
    for added in spec["added_tokens"]:
        starts_word = kind == "WordPiece" and not added["special"]
        vocabulary.add(added["id"], SPACE_MARK * starts_word + added["content"], added["special"])
    pieces = padded_pieces(vocabulary, size, folder)
    header.add_token_list([piece.text for piece in pieces])
    header.add_token_types([int(piece.type) for piece in pieces])
    if kind == "Unigram":
        header.add_token_scores([piece.score for piece in pieces])
    for token in (token for token, piece in enumerate(pieces) if piece.type == TokenType.UNKNOWN):
        header.add_unk_token_id(token)
    header.add_bos_token_id(frame[0])
    header.add_eos_token_id(frame[1])
    header.add_sep_token_id(frame[1])
    header.add_add_bos_token(True)
    header.add_add_eos_token(True)
    header.add_add_sep_token(kind != "WordPiece")


def _read_tokenizer(folder: Path) -> tuple[dict[str, Any], list[int]]:
    """Its settings, in the library's one spelling, and the two tokens that it puts around a text."""
    path = folder / layout.TOKENIZER
    try:
        if path.exists() or not (folder / layout.WORDPIECES).exists():
            source = tokenizers.Tokenizer.from_str(layout.read_text(path))
            frame = source.compile().encode("", padding=None).ids
        else:
            path = folder / layout.WORDPIECES
            ids = {text: n for n, text in enumerate(layout.read_text(path).removesuffix("\n").split("\n"))}
            source = wordpiece_encoder(ids, "[UNK]", lowercase=True, strip_accents=None)
            source.add_special_tokens([mark for mark in _BERT_MARKS if mark in ids])
            frame = [ids[mark] for mark in ("[CLS]", "[SEP]") if mark in ids]
    except ValueError as error:
        raise SamebitError(f"{path} is not valid: {quoted(error)}") from error
    if len(frame) != 2:
        raise SamebitError(f"{path} does not put one token before a text and one after it, as BERT's does")
    return msgspec.json.decode(source.to_str()), frame


def _normalizers(folder: Path, spec: dict[str, Any], *known: str) -> dict[str, dict[str, Any]]:
    steps = {step["type"]: step for step in steps_of(spec["normalizer"])}
    for name in steps.keys() - known:
        raise SamebitError(f"{folder / layout.TOKENIZER} has the unsupported normalizer {name}")
    return steps


def _wordpiece(header: GGUFWriter, folder: Path, spec: dict[str, Any], lowercase: bool) -> SourceVocabulary:
    model, own = spec["model"], _normalizers(folder, spec, "BertNormalizer").get("BertNormalizer", {})
    splits = [step["type"] for step in steps_of(spec["pre_tokenizer"])]
    is_usual = splits == ["BertPreTokenizer"] and model["continuing_subword_prefix"] == CONTINUATION
    if not (is_usual and own.get("handle_chinese_chars")):
        raise SamebitError(f"{folder / layout.TOKENIZER} does not split words as BERT does")
    casing = layout.read_json_if_there(folder / layout.TOKENIZER_CONFIG, _Casing)
    lowers = own["lowercase"] if casing.do_lower_case is None else casing.do_lower_case
    strips = next(each for each in (casing.strip_accents, own["strip_accents"], lowers) if each is not None)
    header.add_tokenizer_model("bert")
    header.add_bool(_LOWERCASE, lowers or lowercase)
    header.add_bool(_STRIP_ACCENTS, strips)

    def entry(text: str) -> VocabularyEntry:
        if text == model["unk_token"]:
            return VocabularyEntry(text, 0.0, TokenType.UNKNOWN)
        spelt = text.removeprefix(CONTINUATION) if text.startswith(CONTINUATION) else SPACE_MARK + text
        return VocabularyEntry(spelt, 0.0, TokenType.NORMAL)

    return SourceVocabulary({token: entry(text) for text, token in model["vocab"].items()})


def _unigram(header: GGUFWriter, folder: Path, spec: dict[str, Any], lowercase: bool) -> SourceVocabulary:
    # Strip and Replace only tidy whitespace, as our tokenizer always does.
    model, steps = spec["model"], _normalizers(folder, spec, "Precompiled", "Lowercase", "Strip", "Replace")
    if model.get("byte_fallback") or steps.get("Replace", {}).get("content", " ") not in (" ", SPACE_MARK):
        raise SamebitError(f"{folder / layout.TOKENIZER} does not prepare text as XLM-RoBERTa does")
    header.add_tokenizer_model("t5")
    header.add_bool(_LOWERCASE, lowercase or "Lowercase" in steps)
    header.add_add_space_prefix((spec["piece_normalizer"] or {}).get("prepend", "never") != "never")
    header.add_remove_extra_whitespaces(True)
    if "Precompiled" in steps:
        header.add_precompiled_charsmap(base64.b64decode(steps["Precompiled"]["precompiled_charsmap"]))
    unknown = model["unk_id"]
    return SourceVocabulary(
        {
            token: VocabularyEntry(text, score, TokenType.UNKNOWN if token == unknown else TokenType.NORMAL)
            for token, (text, score) in enumerate(model["vocab"])
        }
    )


def _byte_level(header: GGUFWriter, folder: Path, lowercase: bool) -> SourceVocabulary:
    vocabulary = read_vocabulary(folder)
    if not vocabulary.split or lowercase:
        raise SamebitError(f"{folder / layout.TOKENIZER} does not prepare text as RoBERTa does")
    header.add_tokenizer_model("gpt2")
    header.add_tokenizer_pre(vocabulary.split)
    header.add_token_merges(vocabulary.merges)
    return vocabulary
