"""Writes a checkpoint as a GGUF file of the `bert` architecture."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as TensorType
from gguf import PoolingType

from .....kernels.errors import SamebitError
from ...progress import ByteProgress
from ...writer import PendingTensor, write_gguf
from .. import layout
from ..weights import BLOCK, PIECE_VALUES, UnclaimedTensors
from .config import BertConfig, SentenceSettings, read_bert_config, read_pooling
from .vocabulary import add_vocabulary

log = logging.getLogger(__name__)

# The heads of pretraining, and constants that older versions of transformers saved.
_UNUSED = ("cls.", "lm_head.", "embeddings.position_ids", "embeddings.token_type_ids")


def convert_bert(folder: Path, path: Path, matrix_type: TensorType) -> None:
    config, pooling = read_bert_config(folder), read_pooling(folder)
    settings = layout.read_json_if_there(folder / layout.SENTENCE_SETTINGS, SentenceSettings)
    tensors = _BertTensors(folder, config, matrix_type).all()
    if not (pooling or config.classifies):
        log.warning("%s names no pooling, so the mean is taken, as sentence-transformers would", folder)
    header = gguf.GGUFWriter(None, "bert")
    header.add_uint32("samebit.import_version", layout.IMPORT_VERSION)
    header.add_file_type(gguf.LlamaFileType[f"MOSTLY_{matrix_type.name}"])
    header.add_quantization_version(gguf.GGML_QUANT_VERSION)
    header.add_block_count(config.num_hidden_layers)
    header.add_context_length(config.max_position_embeddings - config.first_position)
    header.add_embedding_length(config.hidden_size)
    header.add_feed_forward_length(config.intermediate_size)
    header.add_head_count(config.num_attention_heads)
    header.add_layer_norm_eps(config.layer_norm_eps)
    header.add_causal_attention(False)
    header.add_pooling_type(PoolingType.RANK if config.classifies else pooling or PoolingType.MEAN)
    header.add_token_type_count(config.type_vocab_size)
    if usual := settings.max_seq_length or _tokenizer_length(folder):
        header.add_uint32("samebit.usual_context", usual)
    add_vocabulary(header, folder, config.vocab_size, bool(settings.do_lower_case))
    with ByteProgress(desc="importing", total=sum(tensor.nbytes for tensor in tensors)) as bar:
        write_gguf(path, header, tensors, bar.update)


def _tokenizer_length(folder: Path) -> int | None:
    """Later versions of sentence-transformers keep their limit here. No limit is written as 1e30."""
    length = layout.read_json_if_there(folder / layout.TOKENIZER_CONFIG, dict).get("model_max_length")
    return length if isinstance(length, int) and 0 < length < 2**31 else None


def _plain_name(name: str) -> str:
    name = name.removeprefix("bert.").removeprefix("roberta.")
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")


class _BertTensors(UnclaimedTensors):
    def __init__(self, folder: Path, config: BertConfig, matrix_type: TensorType) -> None:
        unused = _UNUSED if config.classifies else (*_UNUSED, "pooler.")
        super().__init__(folder, lambda name: not _plain_name(name).startswith(unused))
        self.unclaimed = {_plain_name(name): entry for name, entry in self.unclaimed.items()}
        self._config, self._matrix_type = config, matrix_type

    def all(self) -> list[PendingTensor]:
        """Checks every name, shape and type at once. The values are read as the file is written."""
        tensors = list(self._embeddings())
        for index in range(self._config.num_hidden_layers):
            tensors += self._layer(f"blk.{index}", f"encoder.layer.{index}")
        if self._config.classifies:
            tensors += self._head()
        self.check_all_claimed()
        return tensors

    def _tensor(self, name: str, source: str, *shape: int, exact: bool = False) -> PendingTensor:
        entry, columns = self.claim(source, shape), shape[-1]
        kind = TensorType.F32 if exact or len(shape) == 1 else self._matrix_type
        if len(shape) > 1 and columns % BLOCK:
            raise SamebitError(
                f"cannot import {self.folder}: the rows of {source} are no multiple of {BLOCK}"
            )
        size = max(1, PIECE_VALUES // columns) * columns
        return PendingTensor(
            name,
            kind,
            shape,
            lambda: (gguf.quantize(v.reshape(-1, columns), kind) for v in entry.pieces(size)),
        )

    def _with_bias(self, name: str, source: str, *shape: int, exact: bool = False) -> Iterator[PendingTensor]:
        yield self._tensor(f"{name}.weight", f"{source}.weight", *shape, exact=exact)
        yield self._tensor(f"{name}.bias", f"{source}.bias", shape[0])

    def _embeddings(self) -> Iterator[PendingTensor]:
        config, width, source = (
            self._config,
            self._config.hidden_size,
            "embeddings.{}_embeddings.weight".format,
        )
        yield self._tensor("token_embd.weight", source("word"), config.vocab_size, width)
        yield self._tensor(
            "token_types.weight", source("token_type"), config.type_vocab_size, width, exact=True
        )
        rows, first = config.max_position_embeddings, config.first_position
        whole = self._tensor("position_embd.weight", source("position"), rows, width, exact=True)
        yield replace(
            whole, shape=(rows - first, width), chunks=lambda: [np.concatenate([*whole.chunks()])[first:]]
        )
        yield from self._with_bias("token_embd_norm", "embeddings.LayerNorm", width)

    def _layer(self, block: str, layer: str) -> Iterator[PendingTensor]:
        width, inner = self._config.hidden_size, self._config.intermediate_size
        for name, source, shape in (
            ("attn_q", "attention.self.query", (width, width)),
            ("attn_k", "attention.self.key", (width, width)),
            ("attn_v", "attention.self.value", (width, width)),
            ("attn_output", "attention.output.dense", (width, width)),
            ("attn_output_norm", "attention.output.LayerNorm", (width,)),
            ("ffn_up", "intermediate.dense", (inner, width)),
            ("ffn_down", "output.dense", (width, inner)),
            ("layer_output_norm", "output.LayerNorm", (width,)),
        ):
            yield from self._with_bias(f"{block}.{name}", f"{layer}.{source}", *shape)

    def _head(self) -> Iterator[PendingTensor]:
        """BERT and RoBERTa have the same two layers under different names."""
        width, dense, out = self._config.hidden_size, "pooler.dense", "classifier"
        if self._config.model_type != "bert":
            dense, out = "classifier.dense", "classifier.out_proj"
            self.unclaimed = {name: t for name, t in self.unclaimed.items() if not name.startswith("pooler.")}
        biases = self.unclaimed.get(f"{out}.bias")
        labels = biases.shape[0] if biases and biases.shape else 1
        yield from self._with_bias("cls", dense, width, width, exact=True)
        yield from self._with_bias("cls.output", out, labels, width, exact=True)
