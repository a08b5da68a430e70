"""What a checkpoint's config.json and its sentence-transformers files say."""

from __future__ import annotations

from pathlib import Path

from gguf import GGMLQuantizationType as TensorType
from gguf import PoolingType
from msgspec import Struct

from .....kernels.errors import SamebitError
from ...header import quoted
from .. import layout
from ..config import ENCODER_TYPES, Positive, Size, model_type

_POOLINGS = {
    **dict.fromkeys(("mean", "mean_tokens"), PoolingType.MEAN),
    **dict.fromkeys(("mean_sqrt_len_tokens",), PoolingType.MEAN),  # the same, once it has unit length
    **dict.fromkeys(("cls", "cls_token"), PoolingType.CLS),
    "lasttoken": PoolingType.LAST,
}


class BertConfig(Struct):
    model_type: str
    vocab_size: Size
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Size
    num_attention_heads: Size
    max_position_embeddings: Size = 512
    type_vocab_size: Size = 2
    layer_norm_eps: Positive = 1e-12
    hidden_act: str = "gelu"
    position_embedding_type: str | None = None
    pad_token_id: int | None = None
    is_decoder: bool | None = None
    architectures: list[str] | None = None
    quantization_config: dict[str, object] | None = None

    @property
    def first_position(self) -> int:
        """RoBERTa counts from just past its padding token's id."""
        if self.model_type == "bert":
            return 0
        return 1 + (1 if self.pad_token_id is None else self.pad_token_id)

    @property
    def classifies(self) -> bool:
        return any(name.endswith("ForSequenceClassification") for name in self.architectures or ())


class SentenceSettings(Struct):
    max_seq_length: Size | None = None
    do_lower_case: bool | None = None


class _Module(Struct):
    type: str
    path: str = ""


def is_encoder(folder: Path) -> bool:
    try:
        return model_type(folder) in ENCODER_TYPES
    except SamebitError:  # the import will name the fault
        return False


def imported_type(folder: Path) -> TensorType:
    """An encoder is small, and Q8_0 would take MiniLM's vectors below a cosine of 0.999 with its own."""
    return TensorType.F16 if is_encoder(folder) else TensorType.Q8_0


def may_lack_pooling(folder: Path) -> bool:
    """transformers downloads a model without the files in which sentence-transformers keeps that."""
    return is_encoder(folder) and not (folder / layout.MODULES).exists()


def read_bert_config(folder: Path) -> BertConfig:
    config = layout.read_json(folder / layout.CONFIG, BertConfig)
    positions = config.position_embedding_type or "absolute"
    unsupported = {
        "weights that are already quantised": config.quantization_config,
        f"the activation {quoted(config.hidden_act)}": config.hidden_act != "gelu",
        f"{quoted(positions)} positions": positions != "absolute",
        "a BERT that is a decoder": config.is_decoder,
        f"the padding token {config.pad_token_id}": not 0
        <= config.first_position
        < config.max_position_embeddings,
    }
    for feature, present in unsupported.items():
        if present:
            raise SamebitError(f"cannot import {folder}: no support for {feature}")
    read_pooling(folder)
    return config


def read_pooling(folder: Path) -> PoolingType | None:
    """Any further module would change the vectors, and is refused."""
    if not (folder / layout.MODULES).exists():
        return None
    pooling = None
    for module in layout.read_json(folder / layout.MODULES, list[_Module]):
        kind = module.type.rpartition(".")[2]
        if kind == "Pooling" and f"{module.path}/{layout.CONFIG}" == layout.POOLING:
            pooling = _pooling(folder / layout.POOLING)
        elif kind not in ("Transformer", "Normalize"):
            name = quoted(module.path or module.type)
            raise SamebitError(f"cannot import {folder}: no support for the module {name}")
    return pooling


def _pooling(path: Path) -> PoolingType:
    """Older files have a flag for each mode, and newer ones name theirs."""
    settings = layout.read_json(path, dict[str, object])
    modes = [key.removeprefix("pooling_mode_") for key in settings if "_mode_" in key and settings[key]]
    if named := settings.get("pooling_mode"):
        modes = list(map(str, named if isinstance(named, list) else [named]))
    if len(modes) != 1 or modes[0] not in _POOLINGS:
        raise SamebitError(
            f"{path} asks for the pooling {quoted(' and '.join(modes))}: only one of mean, cls and lasttoken"
            " is supported"
        )
    return _POOLINGS[modes[0]]
