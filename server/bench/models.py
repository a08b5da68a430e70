"""The models under test, and how many bytes a step of each must read."""

from __future__ import annotations

import logging
import math
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ...engine.files.locate import locate_model
from ...engine.files.model_file import ModelFile
from ...engine.files.synthetic import SHAPES, write_mmproj, write_model
from ...engine.files.synthetic.mmproj import TOWERS
from ...engine.models.attention import AttentionSpec
from ...engine.models.config import read_config
from ...engine.models.delta_net import DeltaNetSpec
from ...engine.models.latent_attention import LatentAttentionSpec
from ...engine.models.mamba import MambaSpec
from ...engine.models.source import Source
from ...engine.models.sparse_attention import SparseAttentionSpec
from ...engine.text.vocabulary import Vocabulary
from ...kernels.errors import SamebitError
from ...kernels.sparse_ops import KEY_BLOCK
from ...kernels.storage import cache_dir
from ..cli.mmproj import has_image_tokens, own_tower
from .cases import Case

log = logging.getLogger(__name__)

KV_VALUE_BYTES, STATE_VALUE_BYTES = 2, 4


@dataclass(frozen=True)
class BenchModel:
    name: str
    file: ModelFile
    generated: bool
    mmproj: Path | None = None

    @cached_property
    def vocab_size(self) -> int:
        return Vocabulary(self.file).vocab_size

    @property
    def has_mtp(self) -> bool:
        return any(".nextn." in name for name in self.file.tensors)

    def number(self, key: str) -> int:
        value = self.file.metadata.get(f"{self.file.architecture}.{key}")
        return value if isinstance(value, int) else 0

    def obstacle(self, case: Case) -> str | None:
        if case.draft == "mtp" and not self.has_mtp:
            return "the model has no MTP head"
        if case.image and not self.mmproj:
            return "the model has no vision tower"
        if case.context > (self.number("context_length") or math.inf):
            return f"the model's context is {self.number('context_length')} tokens"
        return None

    def step_bytes(self, clients: int, context: int) -> float | None:
        """The weights, f16 KV and states that one step for all clients must read. Drafting is not counted."""
        try:
            mixers = [spec.mixer for spec in read_config(Source(self.file)).specs]
        except SamebitError:  # only the peer runs it, and our launches have said why
            return None
        tensors, layers = self.file.tensors, len(mixers)
        embeddings = ["per_layer_token_embd", *["token_embd"] * ("output.weight" in tensors)]
        unread = (f"blk.{layers}.", *embeddings)  # of those, a step reads a few rows
        idle_experts = (1 - self.number("expert_used_count") / max(self.number("expert_count"), 1)) ** clients
        weights = sum(
            tensor.nbytes * (1 - idle_experts if "_exps" in name else 1)
            for name, tensor in tensors.items()
            if not name.startswith(unread)
        )
        kv = sum(_cached_values(each, context) for each in mixers if isinstance(each, AttentionSpec))
        state = sum(each.state_floats for each in mixers if isinstance(each, DeltaNetSpec | MambaSpec))
        return weights + clients * (kv * KV_VALUE_BYTES + state * STATE_VALUE_BYTES)


def _cached_values(spec: AttentionSpec, context: int) -> int:
    """Those that one row reads."""
    seen, indexed = min(context, spec.window or context), 0
    if isinstance(spec, LatentAttentionSpec):  # its keys are its values
        return seen * spec.head_dim
    if isinstance(spec, SparseAttentionSpec) and context // KEY_BLOCK > spec.blocks:
        seen, indexed = spec.blocks * KEY_BLOCK, context // KEY_BLOCK * spec.index_dim
    return 2 * seen * spec.kv_heads * spec.head_dim + indexed


@contextmanager
def prepared(name: str, keep_in: Path | None, sees: bool = False) -> Iterator[BenchModel]:
    """A shape is generated, and deleted afterwards unless there is a folder to keep it in.

    With `sees`, its vision tower is fetched or generated too, if it has one.
    """
    if name not in SHAPES:
        file = ModelFile(locate_model(name))
        yield BenchModel(name, file, generated=False, mmproj=own_tower(name, file) if sees else None)
        return
    with ExitStack() as stack:
        if keep_in is None:  # not under /tmp, which is often memory
            cache_dir().mkdir(parents=True, exist_ok=True)
            keep_in = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-", dir=cache_dir())))
        path = keep_in / f"{name}-draftable.gguf"
        mmproj = keep_in / f"mmproj-{name}.gguf" if sees and name in TOWERS else None
        if not path.exists() or (mmproj and not has_image_tokens(ModelFile(path))):
            log.info("generating %s", path)
            write_model(name, path, draftable=True, sees=name in TOWERS)
        if mmproj and not mmproj.exists():
            write_mmproj(name, mmproj)
        yield BenchModel(name, ModelFile(path), generated=True, mmproj=mmproj)
