"""The tokenizer, the chat template and the sampling defaults of a safetensors model, as GGUF metadata."""

from __future__ import annotations

from pathlib import Path

from gguf import GGUFWriter, TokenType
from msgspec import Struct

from ....kernels.errors import SamebitError
from . import layout
from .config import SafetensorsConfig
from .sentencepiece import VocabularyEntry
from .vocabulary import SourceVocabulary, read_vocabulary


class _Added(Struct):
    content: str
    special: bool = False


class _Template(Struct):
    name: str
    template: str


class _TokenizerConfig(Struct):
    bos_token: str | _Added | None = None
    eos_token: str | _Added | None = None
    add_bos_token: bool | None = None
    add_eos_token: bool | None = None
    added_tokens_decoder: dict[int, _Added] | None = None
    chat_template: str | list[_Template] | None = None


class _Generation(Struct):
    eos_token_id: int | list[int] | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None


def add_text_keys(header: GGUFWriter, folder: Path, config: SafetensorsConfig) -> None:
    settings = layout.read_json_if_there(folder / layout.TOKENIZER_CONFIG, _TokenizerConfig)
    generation = layout.read_json_if_there(folder / layout.GENERATION, _Generation)
    vocabulary = read_vocabulary(folder)
    for token, added in (settings.added_tokens_decoder or {}).items():
        vocabulary.add(token, added.content, added.special)
    pieces = padded_pieces(vocabulary, config.vocab_size, folder)
    header.add_tokenizer_model("gpt2" if vocabulary.split else "llama")
    header.add_tokenizer_pre(vocabulary.split or "default")
    header.add_token_list([piece.text for piece in pieces])
    header.add_token_types([int(piece.type) for piece in pieces])
    if vocabulary.split:
        header.add_token_merges(vocabulary.merges)
    else:
        header.add_token_scores([piece.score for piece in pieces])
        header.add_add_space_prefix(vocabulary.space_prefix)
    header.add_add_bos_token(_flag(settings.add_bos_token, vocabulary.opening is not None))
    header.add_add_eos_token(_flag(settings.add_eos_token, vocabulary.closing is not None))

    names = layout.read_json_if_there(folder / layout.SPECIAL_TOKENS, _TokenizerConfig)
    starts = _ids(pieces, settings.bos_token, names.bos_token, vocabulary.opening, config.bos_token_id)
    ends = _ids(pieces, settings.eos_token, names.eos_token, generation.eos_token_id, config.eos_token_id)
    if starts:
        header.add_bos_token_id(starts[0])
    for add, token in zip(
        (header.add_eos_token_id, header.add_eot_token_id, header.add_eom_token_id), ends, strict=False
    ):
        add(token)
    if template := _chat_template(folder, settings):
        header.add_chat_template(template)
    if generation.temperature is not None:
        header.add_sampling_temp(generation.temperature)
    if generation.top_k is not None:
        header.add_sampling_top_k(min(max(generation.top_k, 0), config.vocab_size))
    if generation.top_p is not None:
        header.add_sampling_top_p(generation.top_p)


def padded_pieces(vocabulary: SourceVocabulary, size: int, folder: Path) -> list[VocabularyEntry]:
    """One piece for each row of the embedding."""
    if any(token >= size and piece.type == TokenType.NORMAL for token, piece in vocabulary.pieces.items()):
        raise SamebitError(f"the tokenizer in {folder} has more tokens than the model's {size}")
    return [
        vocabulary.pieces.get(token) or VocabularyEntry(f"[PAD{token}]", 0.0, TokenType.UNUSED)
        for token in range(size)
    ]


def _flag(stated: bool | None, observed: bool) -> bool:
    return observed if stated is None else stated


def _ids(pieces: list[VocabularyEntry], *mentions: str | _Added | int | list[int] | None) -> list[int]:
    """The tokens that are mentioned, by text or by id, in order and once each."""
    ids: list[int] = []
    for mention in mentions:
        if isinstance(mention, str | _Added):
            text = mention if isinstance(mention, str) else mention.content
            ids += [token for token, piece in enumerate(pieces) if piece.text == text]
        elif mention is not None:
            ids += mention if isinstance(mention, list) else [mention]
    return [token for token in dict.fromkeys(ids) if 0 <= token < len(pieces)]


def _chat_template(folder: Path, settings: _TokenizerConfig) -> str | None:
    if (folder / layout.TEMPLATE).exists():
        return layout.read_text(folder / layout.TEMPLATE)
    separate = layout.read_json_if_there(folder / layout.TEMPLATE_JSON, _TokenizerConfig)
    template = separate.chat_template or settings.chat_template
    if isinstance(template, list):
        return next((entry.template for entry in template if entry.name == "default"), None)
    return template
