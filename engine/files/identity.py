"""A model's digest. Large models are hashed on every core, and once only."""

from __future__ import annotations

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import msgspec
import numpy as np

from ...kernels.errors import SamebitError
from ...kernels.storage import cache_dir, digest, replacing
from .model_file import ModelFile, Tensor

PIECE_BYTES = 4 << 20  # part of the digest's definition: changing it changes every fingerprint
REMEMBER_ABOVE_BYTES = 32 << 20
MAX_THREADS = 16


def identity_of(file: ModelFile) -> str:
    """A digest of the metadata and the weights, which is the same however they are named or sharded."""
    if file.nbytes <= REMEMBER_ABOVE_BYTES:
        return content_digest(file)
    note = cache_dir() / "identities" / _stamp(file)
    with suppress(OSError, ValueError):
        identity, checksum = note.read_text().split()
        if checksum == digest(identity):
            return identity
    identity = content_digest(file)
    with suppress(SamebitError), replacing(note) as partial:  # a read-only cache costs only time
        partial.write_text(f"{identity} {digest(identity)}\n")
    return identity


def content_digest(file: ModelFile) -> str:
    tensors = [file.tensors[name] for name in sorted(file.tensors)]
    metadata = {key: file.metadata[key] for key in sorted(file.metadata) if not key.startswith("split.")}
    layout = [(tensor.name, int(tensor.type), tensor.shape) for tensor in tensors]
    described = msgspec.msgpack.encode([metadata, layout], enc_hook=np.ndarray.tolist)
    pieces = [(tensor, start) for tensor in tensors for start in range(0, tensor.nbytes, PIECE_BYTES)]
    with ThreadPoolExecutor(min(MAX_THREADS, len(os.sched_getaffinity(0)))) as pool:
        return digest(described, *pool.map(_piece_digest, pieces))


def _piece_digest(piece: tuple[Tensor, int]) -> bytes:
    tensor, start = piece
    data = tensor.shard.read(tensor.offset + start, min(PIECE_BYTES, tensor.nbytes - start))
    return hashlib.sha256(data.data).digest()


def _stamp(file: ModelFile) -> str:
    """Changes whenever a file does. The change time catches an edit that restores the modification time."""
    facts = []
    for shard in file.shards:
        status = shard.status()
        times = status.st_mtime_ns, status.st_ctime_ns
        facts.append((str(shard.path.resolve()), status.st_size, status.st_ino, times))
    return digest(ascii(facts))
