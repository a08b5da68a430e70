"""Gemma 4's per-layer inputs: a second embedding of the token, with a small part for each layer.

e = (per_layer_proj_norm(per_layer_model_proj x / sqrt(width)) + per_layer_token_embd[token] sqrt(size))
    / sqrt(2), made once from the scaled embedding x
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...kernels import ops
from ...kernels.memory import Buffer
from ...kernels.ops import Op, RmsNorm, Target
from .block import Block
from .ends import Ends
from .family import OutputNorm
from .source import Source
from .workspace import Pass

INPUTS = "layer inputs"


@dataclass(frozen=True, kw_only=True)
class LayerInputEnds(Ends):
    size: int  # of one layer's part
    layers: int

    def side_inputs(self, run: Pass) -> list[Buffer]:
        return [run.buffer(INPUTS, self.layers * self.size)]

    def start(self, run: Pass, source: Source, sampled: Buffer, x: Buffer) -> Iterator[Op]:
        inputs, projected = (run.buffer(name, self.layers * self.size) for name in (INPUTS, "projected"))
        vocabulary = source.tensor("token_embd.weight").rows
        table = source.embedding("per_layer_token_embd", vocabulary, inputs.width)
        projection = source.matrix("per_layer_model_proj", inputs.width, x.width)
        # With the two square roots moved into the norm, one op is enough.
        norm = source.norm("per_layer_proj_norm", self.size)
        weights = source.derived("layer inputs' norm", lambda: norm.weight.values / math.sqrt(self.size))
        moved = RmsNorm(weights, norm.eps * x.width)
        yield ops.Embed(run.table, sampled, table, inputs)
        yield ops.Project(run.live, x, None, (Target(projection, projected),))
        yield ops.AddRows(run.live, inputs, projected, moved, inputs, math.sqrt(self.size / 2))


@dataclass(frozen=True)
class LayerInput:
    """x += output(proj (gelu(inp_gate x) * e)), where e is this layer's part."""

    size: int
    layers: int
    output: OutputNorm

    def ops(self, block: Block, x: Buffer) -> Iterator[Op]:
        run = block.run
        gates, inner = run.buffer("input gates", self.size), run.buffer("inner", self.size)
        own = run.buffer(INPUTS, self.layers * self.size).columns(self.size, block.index * self.size)
        y = run.buffer("branch", x.width)
        yield ops.Project(run.live, x, None, (block.target("inp_gate", gates),))
        yield ops.Activate(run.live, gates, own, "gelu", inner)
        yield replace(block, out=y).add(x, "proj", inner)
        yield self.output.add(block, x, y)
