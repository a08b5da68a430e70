"""What a file in families/ says: how to read its architectures' keys into a spec for each layer.

A spec holds only what the ops can do. A new activation, router or mask is first a field of its op, and
then a field of the spec that yields that op.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

from ...kernels.memory import Buffer
from ...kernels.ops import AddRows, NormedPair, Op
from .attention import AttentionSpec
from .block import Block
from .ends import Ends
from .source import Source


class Branch(Protocol):
    """Adds its result to the residual x, or leaves it in the block's `out`.

    AttentionSpec, DeltaNetSpec, MambaSpec, DenseSpec and ExpertsSpec are these.
    """

    def ops(self, block: Block, x: Buffer) -> Iterator[Op]: ...


@dataclass(frozen=True)
class OutputNorm:
    """x = (x + norm(y)) * scale, where y is a branch's result."""

    name: str  # its tensor's
    scale: float = 1.0
    eps: float | None = None  # None is the file's

    def around(self, branch: Branch, block: Block, x: Buffer) -> Iterator[Op]:
        y = block.run.buffer("branch", x.width)
        yield from branch.ops(replace(block, out=y), x)
        yield self.add(block, x, y)

    def add(self, block: Block, x: Buffer, y: Buffer, pair: NormedPair | None = None) -> Op:
        norm = block.norm(self.name)
        return AddRows(block.run.live, x, y, replace(norm, eps=self.eps or norm.eps), x, self.scale, pair)


@dataclass(frozen=True)
class LayerSpec:
    """The mixer, which looks at other tokens, and then the feed-forward network. A layer may lack one."""

    mixer: Branch | None
    feed_forward: Branch | None
    mixer_output: OutputNorm | None = None
    feed_forward_output: OutputNorm | None = None
    last: Branch | None = None  # a third branch, which follows both

    def branches(self, block: Block) -> dict[str, Iterator[Op]]:
        x = block.run.buffer("x", block.width)
        named = {
            "mixer": (self.mixer, self.mixer_output),
            "FFN": (self.feed_forward, self.feed_forward_output),
            "last": (self.last, None),
        }
        return {
            name: norm.around(branch, block, x) if norm else branch.ops(block, x)
            for name, (branch, norm) in named.items()
            if branch
        }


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
    read_ends: Callable[[Source], Ends] = lambda source: Ends()
    large_activations: bool = False  # past f16's range, which F16 weights on a GPU must then guard against
    other_eps_key: str | None = None  # as in Source
    mtp: MtpSpec | None = None
    causal_drafter: bool = True  # in a DFlash drafter's sliding layers, if its file does not say
    pre_tokenizer: str | None = None  # assumed for a file that names none
    # By architecture, the tensor that projects pooled embeddings, where it has an unusual name.
    embedding_heads: Mapping[str, str] = field(default_factory=dict)
