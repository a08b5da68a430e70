"""The kinds of vocabulary, each as an encoder for the `tokenizers` library and a token's bytes."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from tokenizers import Regex, Tokenizer, models, normalizers, piece_normalizers, pre_tokenizers

from .splits import Split

SPACE_MARK = "▁"
CONTINUATION = "##"
BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")

_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
BYTE_OF_CHARACTER = {chr(byte): byte for byte in _VISIBLE} | {
    chr(256 + index): byte for index, byte in enumerate(_HIDDEN)
}


def _pairs(merges: Iterable[str]) -> list[tuple[str, str]]:
    return [merge.partition(" ")[::2] for merge in merges]


def byte_level_encoder(ids: dict[str, int], merges: Iterable[str], split: Split) -> Any:
    encoder = Tokenizer(models.BPE(ids, _pairs(merges), byte_level=True, ignore_merges=split.whole_words))
    steps = [pre_tokenizers.Split(Regex(pattern)) for pattern in (*split.isolated, split.pattern)]
    if split.single_digits:
        steps.insert(0, pre_tokenizers.Digits(individual_digits=True))
    encoder.pre_tokenizer = pre_tokenizers.Sequence(steps) if len(steps) > 1 else steps[0]
    return encoder


def byte_level_bytes(token: str) -> bytes:
    try:
        return bytes(map(BYTE_OF_CHARACTER.__getitem__, token))
    except KeyError:  # some files list an added token, in plain text, as a normal one
        return token.encode()


def sentencepiece_encoder(
    ids: dict[str, int], scores: dict[str, float], unknown: str | None, space_prefix: bool
) -> Any:
    """SentencePiece joins the two neighbours that make the best-scored token: BPE, ranked by score."""
    byte_fallback = "<0x00>" in ids
    merges = [
        (token[:cut], token[cut:])
        for token in sorted(scores, key=lambda token: (-scores[token], -len(token)))
        for cut in range(len(token) - 1, 0, -1)
        if token[:cut] in scores and token[cut:] in scores
    ]
    encoder = Tokenizer(models.BPE(ids, merges, unk_token=unknown, byte_fallback=byte_fallback))
    prefix = [normalizers.Prepend(SPACE_MARK)] if space_prefix else []
    encoder.normalizer = normalizers.Sequence([*prefix, normalizers.Replace(" ", SPACE_MARK)])
    return encoder


def gemma4_encoder(ids: dict[str, int], merges: Iterable[str], unknown: str | None) -> Any:
    """BPE on characters. No token joins a line break to anything else, so the text needs no splitting."""
    encoder = Tokenizer(models.BPE(ids, _pairs(merges), unk_token=unknown, byte_fallback="<0x00>" in ids))
    encoder.normalizer = normalizers.Replace(" ", SPACE_MARK)
    return encoder


def wordpiece_spelling(token: str) -> str:
    """GGUF marks the tokens that start a word, where WordPiece marks the others."""
    return token[1:] if token.startswith(SPACE_MARK) else CONTINUATION + token


def wordpiece_encoder(ids: dict[str, int], unknown: str, lowercase: bool, strip_accents: bool | None) -> Any:
    encoder = Tokenizer(models.WordPiece(ids, unk_token=unknown, max_input_chars_per_word=100))
    encoder.normalizer = normalizers.BertNormalizer(strip_accents=strip_accents, lowercase=lowercase)
    encoder.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return encoder


def unigram_encoder(
    scored: list[tuple[str, float]], unknown: int | None, charsmap: bytes, lowercase: bool, space_prefix: bool
) -> Any:
    """`charsmap` is SentencePiece's own form of its normalisation. A run of whitespace counts as a space."""
    encoder = Tokenizer(models.Unigram(scored, unknown))
    steps = [normalizers.Lowercase()] if lowercase else []
    encoder.normalizer = normalizers.Sequence(
        steps + ([normalizers.Precompiled(charsmap)] if charsmap else [])
    )
    prepend = "always" if space_prefix else "never"
    encoder.piece_normalizer = piece_normalizers.Metaspace(SPACE_MARK, prepend, "any_unicode")
    encoder.pre_tokenizer = pre_tokenizers.Split(SPACE_MARK, "merged_with_next")
    return encoder


def sentencepiece_bytes(token: str) -> bytes:
    if byte := BYTE_TOKEN.fullmatch(token):
        return bytes.fromhex(byte[1])
    return token.replace(SPACE_MARK, " ").encode()
