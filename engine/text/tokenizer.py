"""A model file's tokenizer."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from gguf import TokenType
from tokenizers import AddedToken

from ...kernels.errors import SamebitError
from ..files.header import quoted
from ..files.model_file import ModelFile
from ..models.families import FAMILIES
from .schemes import (
    byte_level_encoder,
    gemma4_encoder,
    sentencepiece_encoder,
    unigram_encoder,
    wordpiece_encoder,
    wordpiece_spelling,
)
from .splits import ALIASES, SPLITS, UNNAMED, Split
from .vocabulary import BYTE_LEVEL, GEMMA4, SENTENCEPIECE, UNIGRAM, WORDPIECE, Vocabulary

NEVER_CHOSEN = -1e4  # a Unigram score

log = logging.getLogger(__name__)


class Tokenizer(Vocabulary):
    """A vocabulary that also encodes. Safe to share between threads."""

    def __init__(self, file: ModelFile) -> None:
        super().__init__(file)
        split = self._split() if self.model == BYTE_LEVEL else None
        self.add_bos = self._flag("add_bos_token", split is None or split.add_bos) and self.bos is not None
        # Gemma 4 is lost without it, and early files say that it takes none.
        self.needs_bos = self.model == GEMMA4 and self.bos is not None
        self.add_bos |= self.needs_bos
        self.add_eos = self._flag("add_eos_token", False) and self.eos is not None
        if file.is_encoder:  # it was trained on no other frame, and older files do not say so
            self.add_bos, self.add_eos = self.bos is not None, self.eos is not None
        self.space_prefix = self.model == SENTENCEPIECE and self._flag("add_space_prefix", True)
        try:
            self._encoder = self._build(split).compile()
        except ValueError as error:
            raise self.error(f"has a damaged tokenizer: {quoted(error)}") from error

    def encode(self, text: str, special: bool) -> list[int]:
        """Adds no BOS. Control tokens in the text stay text unless `special`; user-defined ones never do."""
        _refuse_surrogates(text)
        encoding = self._encoder.encode(text, add_special_tokens=False, encode_special_tokens=not special)
        ids: list[int] = encoding.ids
        return ids

    def encode_each(self, texts: Sequence[str]) -> list[list[int]]:
        """As `encode` without `special`, in one call."""
        for text in texts:
            _refuse_surrogates(text)
        encodings = self._encoder.encode_batch(texts, add_special_tokens=False, encode_special_tokens=True)
        return [encoding.ids for encoding in encodings]

    def token_id(self, text: str) -> int | None:
        """The id of a special token, or of the entry that the file spells exactly so."""
        if text in self.special_tokens:
            return self.special_tokens[text]
        token: int | None = self._encoder.token_to_id(text)
        return token

    def _flag(self, name: str, default: bool) -> bool:
        value = self.optional(f"ggml.{name}", int)
        return default if value is None else bool(value)

    def _split(self) -> Split:
        name = self.optional("ggml.pre", str) or UNNAMED
        if name == UNNAMED:
            usual = "llama-bpe" if "<|begin_of_text|>" in self.special_tokens else "gpt-2"
            family = FAMILIES.get(self._file.architecture)
            name = family.pre_tokenizer if family and family.pre_tokenizer else usual
            log.warning("%s names no pre-tokenizer, so %s's is assumed", self._file.path, name)
        if split := SPLITS.get(ALIASES.get(name, name)):
            return split
        raise self.unsupported(
            f"has the unsupported pre-tokenizer {quoted(name)}; supported: {', '.join(SPLITS)}"
        )

    def _unknown_text(self, default: int | None) -> str | None:
        unknown = self.named_token("unknown", default)
        return None if unknown is None else self.tokens[unknown]

    def _build(self, split: Split | None) -> Any:
        if self.model == WORDPIECE:
            return self._build_wordpiece()
        ids = dict(zip(self.tokens, range(self.vocab_size), strict=True)) | self.special_tokens
        if self.model == UNIGRAM:
            encoder = self._build_unigram()
        elif split:
            encoder = byte_level_encoder(ids, self.required("ggml.merges", list), split)
        elif self.model == GEMMA4:
            encoder = gemma4_encoder(ids, self.required("ggml.merges", list), self._unknown_text(None))
        else:
            scores = self.per_token("ggml.scores", 0.0).tolist()
            normal = {self.tokens[token]: scores[token] for token in self.ids_of_type(TokenType.NORMAL)}
            encoder = sentencepiece_encoder(ids, normal, self._unknown_text(0), self.space_prefix)
        encoder.add_tokens(
            [
                AddedToken(text, normalized=False, special=self.is_control(token))
                for text, token in self.special_tokens.items()
            ]
        )
        return encoder

    def _build_wordpiece(self) -> Any:
        if (unknown := self.bert_mark("unknown")) is None:
            raise self.error("has no tokenizer.ggml.unknown_token_id")
        texts = [t if self.is_control(n) else wordpiece_spelling(t) for n, t in enumerate(self.tokens)]
        lowercase = self._flag("normalizer.lowercase", True)
        encoder = wordpiece_encoder(
            dict(zip(texts, range(self.vocab_size), strict=True)),
            texts[unknown],
            lowercase,
            self._flag("normalizer.strip_accents", lowercase),
        )
        added = ((texts[token], self.is_control(token)) for token in self.special_tokens.values())
        encoder.add_tokens([AddedToken(text, normalized=not mark, special=mark) for text, mark in added])
        return encoder

    def _build_unigram(self) -> Any:
        # The model would otherwise find a control token in any text that spells one.
        is_text = np.isin(self.types, (TokenType.NORMAL, TokenType.USER_DEFINED))
        scores = np.where(is_text, self.per_token("ggml.scores", 0.0), NEVER_CHOSEN)
        charsmap = self.optional("ggml.precompiled_charsmap", np.ndarray)
        return unigram_encoder(
            list(zip(self.tokens, scores.tolist(), strict=True)),
            self.named_token("unknown", self.special_tokens.get("<unk>")),
            b"" if charsmap is None else charsmap.tobytes(),
            self._flag("normalizer.lowercase", False),
            self._flag("add_space_prefix", True),
        )


def _refuse_surrogates(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise SamebitError(f"the text holds a lone surrogate at character {error.start}") from error
