"""Writes a safetensors model as one GGUF file."""

from __future__ import annotations

from pathlib import Path

import gguf
from gguf import GGMLQuantizationType as TensorType

from ..progress import ByteProgress
from ..writer import write_gguf
from .bert.config import imported_type, is_encoder
from .bert.convert import convert_bert
from .config import add_hyperparameters, read_config
from .layout import IMPORT_VERSION
from .text_keys import add_text_keys
from .weights import converted_tensors


def convert(folder: Path, path: Path, matrix_type: TensorType | None = None) -> None:
    """The file holds no name, path or date, so a safetensors model has one fingerprint on every machine."""
    matrix_type = imported_type(folder) if matrix_type is None else matrix_type
    if is_encoder(folder):
        convert_bert(folder, path, matrix_type)
        return
    config = read_config(folder)
    tensors = converted_tensors(folder, config, matrix_type)
    header = gguf.GGUFWriter(None, config.architecture)
    header.add_uint32("samebit.import_version", IMPORT_VERSION)
    header.add_file_type(gguf.LlamaFileType[f"MOSTLY_{matrix_type.name}"])
    header.add_quantization_version(gguf.GGML_QUANT_VERSION)
    add_hyperparameters(header, config)
    add_text_keys(header, folder, config)
    with ByteProgress(desc="importing", total=sum(tensor.nbytes for tensor in tensors)) as bar:
        write_gguf(path, header, tensors, bar.update)
