"""A model file's tokenizer."""

from __future__ import annotations

import logging
from typing import Any

from gguf import TokenType
from tokenizers import AddedToken

from ...kernels.errors import SamebitError
from ..files.header import quoted
from ..files.model_file import ModelFile
from ..models.families import FAMILIES
from .schemes import byte_level_encoder, gemma4_encoder, sentencepiece_encoder
from .splits import ALIASES, SPLITS, UNNAMED, Split
from .vocabulary import BYTE_LEVEL, GEMMA4, SENTENCEPIECE, Vocabulary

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
        self.space_prefix = self.model == SENTENCEPIECE and self._flag("add_space_prefix", True)
        try:
            self._encoder = self._build(split).compile()
        except ValueError as error:
            raise self.error(f"has a damaged tokenizer: {quoted(error)}") from error

    def encode(self, text: str, special: bool) -> list[int]:
        """Adds no BOS. Control tokens in the text stay text unless `special`; user-defined ones never do."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise SamebitError(f"the text holds a lone surrogate at character {error.start}") from error
        encoding = self._encoder.encode(text, add_special_tokens=False, encode_special_tokens=not special)
        ids: list[int] = encoding.ids
        return ids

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
        ids = dict(zip(self.tokens, range(self.vocab_size), strict=True)) | self.special_tokens
        if split:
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
