"""Gemma 4's assistant: a few narrow layers that draft from the model's own keys and values.

Its input is a token's embedding beside the hidden state one position back. It stores nothing, so every
draft of a round stands at the first token's position, and sees only the keys before that. Its rows are
therefore placed one position early, with a window shorter by one and a rope that runs one ahead.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from ...kernels import ops
from ...kernels.memory import I32, Buffer, Matrix
from ...kernels.ops import Op, Target
from .accounting import refuse_unhonoured_keys, refuse_unread_tensors
from .attention import AttentionSpec, read_alternating
from .block import Block
from .config import Config
from .families import gemma4
from .source import Source
from .workspace import Pass

ARCHITECTURE = "gemma4-assistant"
# The E sizes' assistants can score only some clusters of the vocabulary. Scoring all of it loses nothing.
_CLUSTERS = re.compile(r"masked_embd_(centroids|ordering)(\.weight)?")


class Assistant:
    def __init__(self, source: Source, trunk: Source, config: Config, embedding: Matrix) -> None:
        self._source, self._trunk, self._config, self._embedding = source, trunk, config, embedding
        self._check_belongs()
        refuse_unhonoured_keys(source, gemma4.FAMILY.honours)
        source.large_inputs = gemma4.FAMILY.large_activations
        source.used.update(filter(_CLUSTERS.fullmatch, source.file.tensors))
        self._width, count = source.integer("embedding_length"), source.integer("block_count")
        source.tensor(f"blk.{count - 1}.attn_q.weight")  # before a spec is made for each layer
        self._layers = [
            gemma4.read_layer(source, index, count, self._reading_the_trunk(attention))
            for index, attention in enumerate(read_alternating(source, count, period=count, local_base=1e4))
        ]
        run = Pass.measuring()
        states, logits = run.buffer("chosen", config.width), run.buffer("logits", config.vocabulary)
        self.draft(run, Buffer.new("sampled", 1, 2, I32), states, logits)
        refuse_unread_tensors(source, len(source.file.tensors))  # no block is a head to be passed over

    def draft(self, run: Pass, sampled: Buffer, states: Buffer, logits: Buffer) -> list[Op]:
        """Sample i of the table names the hidden state in `states` for row i, which gets the next one."""
        return run.with_angles(self._draft(run, sampled, states, logits))

    def _draft(self, run: Pass, sampled: Buffer, states: Buffer, logits: Buffer) -> Iterator[Op]:
        source, wide, narrow = self._source, self._config.width, self._width
        pair, x = run.buffer("pair", 2 * wide), run.buffer("x", narrow)
        yield from self._config.ends.embed(run, self._trunk, sampled, self._embedding, pair.columns(wide))
        yield ops.Gather(run.table, states, pair.columns(wide, wide))
        inward = Target(source.matrix("nextn.pre_projection", narrow, 2 * wide), x)
        yield ops.Project(run.live, pair, None, (inward,))
        for index, layer in enumerate(self._layers):
            for branch in layer.branches(Block(run, source, narrow, index)).values():
                yield from branch
        norm = source.norm("output_norm", narrow)
        outward = Target(source.matrix("nextn.post_projection", wide, narrow), states.take(x.rows))
        yield ops.Project(run.live, x, norm, (outward,))
        output = Target(source.matrix("token_embd", logits.width, narrow), logits)
        yield ops.Project(run.live, x, norm, (output,), shortlist=True)

    def _reading_the_trunk(self, own: AttentionSpec) -> AttentionSpec:
        for index, layer in reversed(list(enumerate(self._config.specs))):
            theirs = layer.mixer
            assert isinstance(theirs, AttentionSpec)
            if theirs.cache_of is None and (theirs.window, theirs.head_dim) == (own.window, own.head_dim):
                window, rope = own.window and max(own.window - 1, 1), replace(own.rope, lead=1)
                return replace(own, kv_heads=theirs.kv_heads, window=window, rope=rope, cache_of=index)
        raise self._foreign(f"it reads a cache with heads of {own.head_dim} and a window of {own.window}")

    def _check_belongs(self) -> None:
        source, config = self._source, self._config
        if config.family is not gemma4.FAMILY:
            raise self._foreign("it drafts for Gemma 4")
        sizes = {
            "embedding_length_out": (source.integer("embedding_length_out"), config.width),
            "vocabulary": (source.tensor("token_embd.weight").rows, config.vocabulary),
        }
        for name, (own, theirs) in sizes.items():
            if own != theirs:
                raise self._foreign(f"it has {name} = {own}, not {theirs}")

    def _foreign(self, reason: str) -> Exception:
        return self._source.fault(f"is not an assistant for {self._trunk.file.path.name}: {reason}")
