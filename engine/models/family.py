"""What a file in families/ says: how to read its architectures' keys into a spec for each layer.

A spec holds only what the ops can do. A new activation, router or mask is first a field of its op, and
then a field of the spec that yields that op.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from ...kernels.memory import Buffer
from ...kernels.ops import Op
from .attention import AttentionSpec
from .block import Block
from .source import Source


class Branch(Protocol):
    """Adds its result to the residual x. AttentionSpec, DeltaNetSpec, DenseSpec and ExpertsSpec are these."""

    def ops(self, block: Block, x: Buffer) -> Iterator[Op]: ...


@dataclass(frozen=True)
class LayerSpec:
    """The mixer, which looks at other tokens, and then the feed-forward network. A layer may lack one."""

    mixer: Branch | None
    feed_forward: Branch | None

    def branches(self, block: Block) -> dict[str, Iterator[Op]]:
        x, named = block.run.buffer("x", block.width), {"mixer": self.mixer, "FFN": self.feed_forward}
        return {name: branch.ops(block, x) for name, branch in named.items() if branch}


@dataclass(frozen=True)
class MtpSpec:
    """A block after the trunk's, wired as mtp_head.py describes."""

    read_attention: Callable[[Source], AttentionSpec]
    read_feed_forward: Callable[[Source], Branch]
    # Some files lose the head's nextn tensors, or all of its block, yet keep nextn_predict_layers.
    # This says whether the last block of such a file, given by its index, belongs to the trunk.
    ends_trunk: Callable[[Source, int], bool] = lambda source, index: False


@dataclass(frozen=True)
class Family:
    architectures: tuple[str, ...]  # values of general.architecture
    read_layers: Callable[[Source, int], Iterable[LayerSpec]]  # given the number of layers in the trunk
    honours: tuple[str, ...] = ()  # keys that its specs obey, of those that accounting.py would refuse
    refuse: Callable[[Source], None] = lambda source: None  # raises for a variant, before anything is read
    mtp: MtpSpec | None = None
    pre_tokenizer: str | None = None  # assumed for a file that names none
    # By architecture, the tensor that projects pooled embeddings, where it has an unusual name.
    embedding_heads: Mapping[str, str] = field(default_factory=dict)
