"""The tokenizer keys of a model file, checked. Cheap: it builds no encoder."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np
from gguf import TokenType
from numpy.typing import NDArray

from ...kernels.errors import SamebitError, Unsupported
from ..files.header import quoted
from ..files.model_file import ModelFile
from .fim import MARKS, SPELLINGS, Fim, Mark
from .schemes import byte_level_bytes, sentencepiece_bytes
from .turns import turn_marks

T = TypeVar("T")

# Values of tokenizer.ggml.model. Gemma 4 spells its tokens as SentencePiece does, but lists its merges.
BYTE_LEVEL, SENTENCEPIECE, GEMMA4 = "gpt2", "llama", "gemma4"
WORDPIECE, UNIGRAM = "bert", "t5"  # only encoders have these
BERT_MARKS = {"cls": "[CLS]", "seperator": "[SEP]", "unknown": "[UNK]"}  # by their keys, as GGUF spells them


class Vocabulary:
    def __init__(self, file: ModelFile) -> None:
        self._file = file
        self.model = self.required("ggml.model", str)
        if self.model not in (BYTE_LEVEL, SENTENCEPIECE, GEMMA4, *(WORDPIECE, UNIGRAM) * file.is_encoder):
            raise self.unsupported(
                f"has the unsupported tokenizer {quoted(self.model)}; "
                "byte-level BPE (gpt2), SentencePiece (llama) and gemma4 are supported, and for encoders"
                " WordPiece (bert) and Unigram (t5)"
            )
        self.tokens: list[str] = self.required("ggml.tokens", list)
        self.vocab_size = len(self.tokens)
        self.types = self.per_token("ggml.token_type", TokenType.NORMAL).copy()
        turns = turn_marks(self.tokens)
        mistyped = {*turns.ends, *turns.others, *turns.pauses}
        mistyped |= SPELLINGS - self._texts_of_type(TokenType.UNUSED)
        mistyped -= self._texts_of_type(TokenType.CONTROL)
        self.types[[token for token, text in enumerate(self.tokens) if text in mistyped]] = TokenType.CONTROL
        self._control = set(self.ids_of_type(TokenType.CONTROL, TokenType.UNKNOWN))
        plain_text = self.ids_of_type(TokenType.CONTROL, TokenType.UNKNOWN, TokenType.USER_DEFINED)
        self.special_tokens = {self.tokens[token]: token for token in plain_text if self.tokens[token]}
        self._plain_text = set(plain_text)
        self._unused = set(self.ids_of_type(TokenType.UNUSED))
        is_sentencepiece = self.model == SENTENCEPIECE
        self.bos = self.named_token("bos", 1 if is_sentencepiece else self._gemma4_token("<bos>"))
        self.eos = self.named_token("eos", 2 if is_sentencepiece else self._gemma4_token("<eos>"))
        if self.model == WORDPIECE:
            self.bos, self.eos = self.bert_mark("cls", self.bos), self.bert_mark("seperator", self.eos)
        self.fim = Fim(**{name: self._fim_token(mark) for name, mark in MARKS.items()})
        ends = [self.eos, self.named_token("eot"), self.named_token("eom")]
        ends += [self.special_tokens.get(text) for text in turns.ends]
        ends += self.fim.ends
        pauses = [self.special_tokens.get(text) for text in turns.pauses]
        self.stop_tokens = tuple(dict.fromkeys(end for end in ends if end is not None and end not in pauses))
        self._control.update(self._plain_text.intersection(self.stop_tokens))
        self.chat_template = self.optional("chat_template", str)

    def is_control(self, token: int) -> bool:
        return token in self._control

    def token_bytes(self, token: int) -> bytes:
        """What the token adds to a text. A special token gives its name, and padding gives nothing."""
        if not 0 <= token < self.vocab_size or token in self._unused:
            return b""
        text = self.tokens[token]
        if self.model != BYTE_LEVEL and token not in self._control:
            return sentencepiece_bytes(text)
        return text.encode() if token in self._plain_text else byte_level_bytes(text)

    def ids_of_type(self, *types: TokenType) -> list[int]:
        ids: list[int] = np.flatnonzero(np.isin(self.types, types)).tolist()
        return ids

    def named_token(self, name: str, default: int | None = None) -> int | None:
        token = self.optional(f"ggml.{name}_token_id", int)
        token = default if token is None else token
        return token if token is not None and 0 <= token < self.vocab_size else None

    def bert_mark(self, name: str, otherwise: int | None = None) -> int | None:
        """Converters of different years name these under different keys, or under none."""
        return self.named_token(name, self.special_tokens.get(BERT_MARKS[name], otherwise))

    def _gemma4_token(self, text: str) -> int | None:
        return self.special_tokens.get(text) if self.model == GEMMA4 else None

    def _texts_of_type(self, kind: TokenType) -> set[str]:
        return {self.tokens[token] for token in self.ids_of_type(kind)}

    def _fim_token(self, mark: Mark) -> int | None:
        found = [*map(self.named_token, mark.keys), *map(self.special_tokens.get, mark.spellings)]
        return next((token for token in found if token is not None), None)

    def per_token(self, key: str, default: float) -> NDArray[Any]:
        values = self.optional(key, np.ndarray)
        if values is None:
            return np.full(self.vocab_size, default)
        if len(values) != self.vocab_size:
            raise self.error(f"has {len(values)} entries in tokenizer.{key} for {self.vocab_size} tokens")
        return values

    def optional(self, key: str, kind: type[T]) -> T | None:
        value = self._file.metadata.get(f"tokenizer.{key}")
        if value is not None and not isinstance(value, kind):
            raise self.error(f"is damaged: tokenizer.{key} has the wrong type")
        return value

    def required(self, key: str, kind: type[T]) -> T:
        value = self.optional(key, kind)
        if value is None:
            raise self.error(f"has no tokenizer.{key}")
        return value

    def unsupported(self, reason: str) -> Unsupported:
        return Unsupported(f"{self._file.path} {reason}")

    def error(self, fault: str) -> SamebitError:
        return SamebitError(f"{self._file.path} {fault}")
