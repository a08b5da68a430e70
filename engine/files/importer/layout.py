"""The files that make up a safetensors model."""

from __future__ import annotations

import io
from collections.abc import Collection
from pathlib import Path
from typing import TypeVar

import msgspec

from ....kernels.errors import SamebitError
from ..header import quoted

T = TypeVar("T")

IMPORT_VERSION = 1  # raise it when the same safetensors model would give another GGUF file

CONFIG, GENERATION = "config.json", "generation_config.json"
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
TOKENIZER, SENTENCEPIECE, TOKENIZER_CONFIG = "tokenizer.json", "tokenizer.model", "tokenizer_config.json"
ADDED_TOKENS, SPECIAL_TOKENS = "added_tokens.json", "special_tokens_map.json"
TEMPLATE, TEMPLATE_JSON = "chat_template.jinja", "chat_template.json"
PREPROCESSOR = "preprocessor_config.json"
WORDPIECES = "vocab.txt"
# These three are sentence-transformers'.
MODULES, SENTENCE_SETTINGS, POOLING = "modules.json", "sentence_bert_config.json", "1_Pooling/config.json"
TEXT_DESCRIPTIONS = (  # all that the import of a language model reads, beside its weights
    *(CONFIG, GENERATION, INDEX, TOKENIZER, SENTENCEPIECE, TOKENIZER_CONFIG),
    *(ADDED_TOKENS, SPECIAL_TOKENS, TEMPLATE, TEMPLATE_JSON),
)
DESCRIPTIONS = (*TEXT_DESCRIPTIONS, PREPROCESSOR, WORDPIECES, MODULES, SENTENCE_SETTINGS, POOLING)


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


def has_weights(names: Collection[str]) -> bool:
    return WEIGHTS in names or INDEX in names


def weight_files(folder: Path) -> list[str]:
    if (folder / WEIGHTS).exists() or not (folder / INDEX).exists():
        return [WEIGHTS]
    names = sorted(set(read_json(folder / INDEX, _Index).weight_map.values()))
    for name in names:
        if Path(name).name != name:
            raise SamebitError(f"{folder / INDEX} names {quoted(name)}, which is outside its folder")
    return names


def is_complete(folder: Path) -> bool:
    has_tokenizer = any((folder / name).exists() for name in (TOKENIZER, SENTENCEPIECE, WORDPIECES))
    return has_tokenizer and all((folder / name).exists() for name in [CONFIG, *weight_files(folder)])


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise SamebitError(f"cannot read {path}: {error.strerror}") from error


def read_text(path: Path) -> str:
    """A checkout with Windows line ends gives the same text, and so the same fingerprint."""
    return io.TextIOWrapper(io.BytesIO(read_bytes(path)), "utf-8-sig", "replace").read()


def read_json(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(read_text(path), type=kind, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise SamebitError(f"{path} is not valid: {error}") from error


def read_json_if_there(path: Path, kind: type[T]) -> T:
    return read_json(path, kind) if path.exists() else kind()
