"""Copies of a model with changes, for tests of other file forms and of bad files."""

import gguf
import numpy as np

from samebit.engine.files.model_file import ModelFile
from samebit.engine.files.writer import PendingTensor, write_gguf


def stored(name, tensor_type, shape, data):
    return PendingTensor(name, tensor_type, tuple(shape), lambda: [data])


def floats(name, values):
    return stored(name, gguf.GGMLQuantizationType.F32, values.shape, values.astype(np.float32))


def contents(path):
    """A model's metadata and tensors, as two dicts to edit."""
    file = ModelFile(path)
    tensors = {
        name: stored(name, tensor.type, tensor.shape, tensor.read(0, tensor.rows))
        for name, tensor in file.tensors.items()
    }
    return dict(file.metadata), tensors


def save(path, metadata, tensors=None):
    """A tensor takes the name that it has in the dict."""
    header = gguf.GGUFWriter(None, metadata.get("general.architecture", "llama"))
    for key, value in metadata.items():
        wide = gguf.GGUFValueType.UINT64 if getattr(value, "dtype", None) == np.uint64 else None
        value = value.tolist() if isinstance(value, np.ndarray) else value
        if key != "general.architecture":
            header.add_key_value(key, value, gguf.GGUFValueType.get_type(value), wide)
    named = [PendingTensor(name, t.type, t.shape, t.chunks) for name, t in (tensors or {}).items()]
    write_gguf(path, header, named)
    return path


def save_shards(folder, metadata, tensors, count, stem="model"):
    """As llama.cpp splits a model: only the first shard has its metadata."""
    paths, names = [], list(tensors)
    for index in range(count):
        split = {"split.no": index, "split.count": count, "split.tensors.count": len(tensors)}
        path = folder / f"{stem}-{index + 1:05}-of-{count:05}.gguf"
        share = {name: tensors[name] for name in names[index::count]}
        paths.append(save(path, (metadata if index == 0 else {}) | split, share))
    return paths


def split_off_mtp(path, folder):
    """The model without its MTP head, and the head's own file, as llama.cpp's converter writes them."""
    metadata, tensors = contents(path)
    prefix = metadata["general.architecture"]
    layers = metadata[f"{prefix}.block_count"] - 1
    block = f"blk.{layers}."
    head = {name: t for name, t in tensors.items() if name.startswith(block) or not name.startswith("blk.")}
    head_path = save(folder / f"mtp-{path.name}", metadata, head)
    del metadata[f"{prefix}.nextn_predict_layers"]
    metadata[f"{prefix}.block_count"] = layers
    trunk = {name: tensor for name, tensor in tensors.items() if not name.startswith(block)}
    return save(folder / path.name, metadata, trunk), head_path
