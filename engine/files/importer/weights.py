"""A safetensors model's weights under their GGUF names, quantised a piece at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import msgspec
import numpy as np
from gguf import GGMLQuantizationType as TensorType
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from ....kernels.errors import SamebitError
from ..header import quoted
from ..writer import PendingTensor
from .config import SafetensorsConfig, has_tower, llama3_rope_divisors
from .layout import weight_files

PIECE_VALUES = 1 << 18
BLOCK = 32
TOWER_PREFIXES = ("vision_model.", "connector.")
_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


@dataclass(frozen=True)
class SafetensorsEntry:
    """One tensor of a safetensors file. The library cannot give bfloat16 to NumPy, so we read the bytes."""

    name: str
    path: Path
    dtype: str
    shape: tuple[int, ...]
    offset: int

    def pieces(self, size: int) -> Iterator[NDArray[np.float32]]:
        stored_as, total = np.dtype(_STORED_AS[self.dtype]), math.prod(self.shape)
        for start in range(0, total, size):
            offset = self.offset + start * stored_as.itemsize
            raw = np.fromfile(self.path, stored_as, min(size, total - start), offset=offset)
            values = (raw.astype(np.uint32) << 16).view(np.float32) if self.dtype == "BF16" else raw
            if not np.isfinite(values).all():
                raise SamebitError(f"{self.path} is damaged: {self.name} holds NaN or infinity")
            yield values.astype(np.float32, copy=False)


def _read_index(path: Path) -> dict[str, SafetensorsEntry]:
    if not path.is_file():
        raise SamebitError(f"the weights file {path} is missing")
    try:
        with safe_open(path, "numpy"), path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")  # the library has checked the header
            entries = msgspec.json.decode(file.read(length))
    except (SafetensorError, OSError) as error:
        raise SamebitError(f"{path} is truncated or is not a safetensors file: {quoted(error)}") from error
    entries.pop("__metadata__", None)
    return {
        name.removeprefix("model.").removeprefix("text_model."): SafetensorsEntry(
            name, path, entry["dtype"], tuple(entry["shape"]), 8 + length + entry["data_offsets"][0]
        )
        for name, entry in entries.items()
    }


class UnclaimedTensors:
    """Those of one part of a checkpoint, each of which must be claimed once."""

    def __init__(self, folder: Path, belongs: Callable[[str], bool]) -> None:
        self.folder = folder
        self.unclaimed: dict[str, SafetensorsEntry] = {}
        for file in weight_files(folder):
            self.unclaimed |= {
                name: each for name, each in _read_index(folder / file).items() if belongs(name)
            }

    def claim(self, name: str, shape: tuple[int, ...]) -> SafetensorsEntry:
        stored = self.unclaimed.pop(name, None)
        if stored is None:
            raise SamebitError(f"{self.folder} lacks the tensor {name}")
        if stored.shape != shape:
            raise SamebitError(f"{stored.path}: {name} has shape {list(stored.shape)}, not {list(shape)}")
        if stored.dtype not in _STORED_AS:
            raise SamebitError(f"{stored.path}: {name} has the unsupported type {stored.dtype}")
        return stored

    def check_all_claimed(self) -> None:
        for name in self.unclaimed:
            if not name.endswith("rotary_emb.inv_freq"):  # older models saved this constant
                raise SamebitError(f"cannot import {self.folder}: no support for the tensor {quoted(name)}")


class _Converter(UnclaimedTensors):
    def __init__(self, folder: Path, config: SafetensorsConfig, matrix_type: TensorType) -> None:
        apart = TOWER_PREFIXES if has_tower(folder) else ()
        super().__init__(folder, lambda name: not name.startswith(apart))
        self.config, self.matrix_type = config, matrix_type

    def tensor(self, name: str, source: str, *shape: int, rotated: bool = False) -> PendingTensor:
        """A source with `{}` in its name is one tensor for each expert, and they are stacked."""
        if "{}" in source:
            parts = [self.claim(source.format(expert), shape[1:]) for expert in range(shape[0])]
        else:
            parts = [self.claim(source, shape)]
        exact = len(shape) == 1 or name.endswith("ffn_gate_inp.weight")
        tensor_type = TensorType.F32 if exact else self.matrix_type
        if not exact and shape[-1] % BLOCK:
            raise SamebitError(
                f"cannot import {self.folder}: the rows of {source} are no multiple of {BLOCK}"
            )
        head = self.config.head_size
        columns = shape[-1] if len(shape) > 1 else 1
        group = head * columns

        def chunks() -> Iterator[NDArray[Any]]:
            for part in parts:
                for values in part.pieces(max(1, PIECE_VALUES // group) * group):
                    if rotated:  # a llama GGUF rotates adjacent pairs, and the source a head's halves
                        values = values.reshape(-1, 2, head // 2, columns).swapaxes(1, 2)
                    yield gguf.quantize(values.reshape(-1, columns), tensor_type)

        return PendingTensor(name, tensor_type, shape, chunks)

    def attention(self, block: str, layer: str) -> Iterator[PendingTensor]:
        config, source = self.config, f"{layer}.self_attn"
        hidden, head = config.hidden_size, config.head_size
        queries, keys = config.num_attention_heads * head, config.kv_heads * head
        yield self.tensor(f"{block}.attn_norm.weight", f"{layer}.input_layernorm.weight", hidden)
        for part, rows in (("q", queries), ("k", keys), ("v", keys)):
            rotated = config.architecture == "llama" and part != "v"
            name, projection = f"{block}.attn_{part}", f"{source}.{part}_proj"
            yield self.tensor(f"{name}.weight", f"{projection}.weight", rows, hidden, rotated=rotated)
            if config.architecture == "qwen2":
                yield self.tensor(f"{name}.bias", f"{projection}.bias", rows)
            if config.architecture.startswith("qwen3") and part != "v":
                yield self.tensor(f"{name}_norm.weight", f"{source}.{part}_norm.weight", head)
        yield self.tensor(f"{block}.attn_output.weight", f"{source}.o_proj.weight", hidden, queries)

    def feed_forward(self, block: str, layer: str) -> Iterator[PendingTensor]:
        hidden, experts = self.config.hidden_size, self.config.experts
        yield self.tensor(f"{block}.ffn_norm.weight", f"{layer}.post_attention_layernorm.weight", hidden)
        if experts:
            yield self.tensor(f"{block}.ffn_gate_inp.weight", f"{layer}.mlp.gate.weight", experts, hidden)
        width = self.config.moe_intermediate_size if experts else self.config.intermediate_size
        suffix, source, stack = ("_exps", "mlp.experts.{}", [experts]) if experts else ("", "mlp", [])
        for part, shape in (("gate", (width, hidden)), ("up", (width, hidden)), ("down", (hidden, width))):
            name = f"{block}.ffn_{part}{suffix}.weight"
            yield self.tensor(name, f"{layer}.{source}.{part}_proj.weight", *stack, *shape)

    def model(self) -> Iterator[PendingTensor]:
        config = self.config
        if config.tie_word_embeddings and (head := self.unclaimed.pop("lm_head.weight", None)):
            self.unclaimed.setdefault("embed_tokens.weight", head)  # saved under either name, or both
        yield self.tensor("token_embd.weight", "embed_tokens.weight", config.vocab_size, config.hidden_size)
        yield self.tensor("output_norm.weight", "norm.weight", config.hidden_size)
        if not config.tie_word_embeddings:
            yield self.tensor("output.weight", "lm_head.weight", config.vocab_size, config.hidden_size)
        if config.rope.kind == "llama3":
            divisors = llama3_rope_divisors(config)
            yield PendingTensor("rope_freqs.weight", TensorType.F32, divisors.shape, lambda: [divisors])
        for index in range(config.num_hidden_layers):
            yield from self.attention(f"blk.{index}", f"layers.{index}")
            yield from self.feed_forward(f"blk.{index}", f"layers.{index}")


def converted_tensors(
    folder: Path, config: SafetensorsConfig, matrix_type: TensorType
) -> list[PendingTensor]:
    """Checks every name, shape and type at once. The values are read as the file is written."""
    converter = _Converter(folder, config, matrix_type)
    tensors = list(converter.model())
    converter.check_all_claimed()
    return tensors
