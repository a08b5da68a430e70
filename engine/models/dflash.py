"""DFlash and DFlash2: a few Qwen3 layers that draft a whole block in one pass.

Its cache holds keys and values made from the target's residuals, one for each position that the target has
computed. A block is the last sampled token and then mask tokens, and row j predicts its own position.
DFlash2 adds a short convolution on both sides of each branch, and a selector (drafters/selector.py).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ...kernels import ops
from ...kernels.memory import I32, Buffer, Matrix
from ...kernels.ops import Op, RmsNorm, Target
from ...kernels.table import MAX_DRAFTS, MAX_TOP_LOGPROBS
from ..files.header import quoted
from ..files.model_file import Tensor
from .accounting import refuse_unhonoured_keys, refuse_unhonoured_scale, refuse_unread_tensors
from .attention import read_attention, rope_of
from .block import Block
from .config import Config
from .source import Source
from .workspace import Pass

ARCHITECTURE = "dflash"
# Other drafters share the architecture's name. Each is known by a tensor or a key.
OTHER_VARIANTS = {
    "markov_w1.weight": "DSpark",
    "d2t": "a reduced vocabulary",
    "lilicorr.hidden_size": "LiLiCorr",
    "dflash.hyper_connection.count": "DeepSeek's layers",
    "dflash.attention.kv_lora_rank": "latent attention",
    "dflash.attention.rope_pattern": "layers without rope",
}

# Adds to or writes its last argument, from an input that it takes through a norm, if it is given one.
Branch = Callable[[Block, Buffer, RmsNorm | None, Buffer], Iterator[Op]]


@dataclass(frozen=True)
class SelectorWeights:
    hidden: Matrix
    predecessors: Tensor  # this and the next have a row for each token, and stay on the host
    successors: Tensor
    candidates: int


class DFlash:
    def __init__(
        self, source: Source, target: Source, config: Config, embedding: Matrix, output: Matrix
    ) -> None:
        self._source, self._width, self._family = source, config.width, config.family
        _refuse_other_variants(source)
        self.taps, self.mask_token = _fit_to(source, target, config)
        self.block_size = source.integer("block_size", least=2)
        if self.block_size > MAX_DRAFTS + 1:
            raise source.unsupported(f"has block_size = {self.block_size}: at most {MAX_DRAFTS + 1} can run")
        self._layers, self._attention = source.integer("block_count"), read_attention(source)
        refuse_unhonoured_scale(source, (), [self._attention.head_dim])
        shape = config.vocabulary, config.width
        self._embedding = (
            source.embedding("token_embd", *shape) if source.has("token_embd.weight") else embedding
        )
        self.output = source.matrix("output", *shape) if source.has("output.weight") else output
        self.selector = _read_selector(source, config) if source.has("selector_hidden.weight") else None
        run = Pass.measuring()
        self.draft(run, Buffer.new("sampled", 1, 2, I32))
        self.fill_cache(run)
        self.read_residual(run, self.taps[0], run.buffer("x", config.width))
        refuse_unread_tensors(source, self._layers)

    def read_residual(self, run: Pass, layer: int, x: Buffer) -> list[Op]:
        """Before a layer of the target. `fc` meets the joined residuals a part at a time, so none is kept."""
        features, width, parts = run.buffer("features", x.width), x.width, list[Op]()
        for index in (index for index, tap in enumerate(self.taps) if tap == layer):
            columns = range(index * width, (index + 1) * width)
            part = Target(self._source.columns_of("fc", width, len(self.taps) * width, columns), features)
            parts.append(
                ops.Project(run.live, x, None, (part,), accumulate=bool(parts) or layer > min(self.taps))
            )
        return parts

    def fill_cache(self, run: Pass) -> list[Op]:
        """After the target's layers, drafted rows included."""
        features, norm = (
            run.buffer("features", self._width),
            self._source.norm("enc.output_norm", self._width),
        )
        return run.with_angles(op for block in self._blocks(run) for op in self._store(block, features, norm))

    def draft(self, run: Pass, sampled: Buffer) -> list[Op]:
        """Leaves the blocks' states in `hidden`. Their keys lie past the target's, which replace them."""
        x, hidden = run.buffer("x", self._width), run.buffer("hidden", self._width)
        program: list[Op] = [ops.Embed(run.table, sampled, self._embedding, x)]
        for block in self._blocks(run):
            program += self._wrapped(block, "attn", self._attend, x)
            program += self._wrapped(block, "ffn", self._feed_forward, x)
        program.append(ops.Normalize(run.live, x, self._source.norm("output_norm", x.width), hidden))
        return run.with_angles(program)

    def _blocks(self, run: Pass) -> Iterator[Block]:
        return (Block(run, self._source, self._width, index) for index in range(self._layers))

    def _wrapped(self, block: Block, name: str, branch: Branch, x: Buffer) -> Iterator[Op]:
        run, source, norm = block.run, self._source, block.norm(f"{name}_norm")
        if not self.selector:
            yield from branch(block, x, norm, x)
            return
        taps, group = source.integer("conv_kernel_size"), source.integer("conv_group_size")
        if x.width % group or group % 4:
            raise source.unsupported(
                f"has conv_group_size = {group}: it must divide the width, and 4 divide it"
            )
        normed, mixed, result = (run.buffer(part, x.width) for part in ("normed", "convolved", "branch"))
        size, deltas = taps * x.width, run.buffer("deltas", 2 * taps * x.width // group)

        def convolve(side: int, given: Buffer, out: Buffer) -> Op:
            part = slice(side * size, (side + 1) * size)
            base = source.vector(block.name(f"{name}_conv_base"), 2, taps, x.width, part=part)
            own = deltas.columns(size // group, side * size // group)
            return ops.Convolve(run.table, given, base, own, taps, group, out, accumulate=out is x)

        yield ops.Normalize(run.live, x, norm, normed)
        yield ops.Project(run.live, normed, None, (block.target(f"{name}_conv_proj", deltas),))
        yield convolve(0, normed, mixed)
        yield from branch(block, mixed, None, result)
        yield convolve(1, result, x)

    def _store(self, block: Block, u: Buffer, norm: RmsNorm | None, *also: Target) -> Iterator[Op]:
        run, spec = block.run, self._attention
        k, v = (run.buffer(part, spec.kv_heads * spec.head_dim) for part in "kv")
        yield ops.Project(run.live, u, norm, (*also, block.target("attn_k", k), block.target("attn_v", v)))
        yield ops.StoreKv(
            run.table, k, v, block.norm("attn_k_norm", spec.head_dim), *self._rope_and_cache(block)
        )

    def _rope_and_cache(self, block: Block) -> tuple[ops.Rope | None, ops.KvCache]:
        run, spec = block.run, self._attention
        cache = run.workspace.kv_cache(f"dflash {block.index}", spec.kv_heads, spec.head_dim)
        return rope_of(block, spec.rope), cache

    def _attend(self, block: Block, u: Buffer, norm: RmsNorm | None, out: Buffer) -> Iterator[Op]:
        run, spec, source = block.run, self._attention, self._source
        q, mixed = (run.buffer(part, spec.heads * spec.head_dim) for part in ("q", "mixed"))
        slides = spec.window and source.integer("attention.sliding_window_pattern", 1, 0, block.index)
        # Where the file is silent, its authors' code makes just the sliding layers causal. Muse's makes none.
        causal = bool(source.setting("attention.causal", slides and self._family.causal_drafter))
        yield from self._store(block, u, norm, block.target("attn_q", q))
        given = run.table, q, block.norm("attn_q_norm", spec.head_dim), *self._rope_and_cache(block)
        yield ops.Attend(*given, spec.heads, False, mixed, window=spec.window if slides else 0, causal=causal)
        yield ops.Project(run.live, mixed, None, (block.target("attn_output", out, mixed.width),), out is u)

    def _feed_forward(self, block: Block, u: Buffer, norm: RmsNorm | None, out: Buffer) -> Iterator[Op]:
        inner = block.run.buffer("inner", self._source.integer("feed_forward_length"))
        gate, up = (
            self._source.matrix(block.name(name), inner.width, u.width) for name in ("ffn_gate", "ffn_up")
        )
        yield ops.GatedProject(block.run.live, u, norm, gate, up, inner)
        yield ops.Project(
            block.run.live, inner, None, (block.target("ffn_down", out, inner.width),), out is u
        )


def _refuse_other_variants(source: Source) -> None:
    """What it ignored would cost acceptance in silence."""
    for name, variant in OTHER_VARIANTS.items():
        if source.has(name) or source.file.metadata.get(name) is not None:
            raise source.unsupported(f"is a drafter with {variant} ({name}): only DFlash and DFlash2 can run")
    refuse_unhonoured_keys(source, ("attention.causal", "attention.sliding_window"))


def _fit_to(source: Source, target: Source, config: Config) -> tuple[list[int], int]:
    """The target's layers whose inputs it reads, and its mask token."""

    def foreign(reason: str) -> Exception:
        return source.fault(f"is not a drafter for {target.file.path.name}: {reason}")

    taps, mask = source.setting("target_layers"), source.file.metadata.get("tokenizer.ggml.mask_token_id")
    if not isinstance(taps, np.ndarray) or taps.dtype.kind not in "iu" or not len(taps):
        raise source.fault("needs a list of layers for dflash.target_layers")
    if not isinstance(mask, int):
        raise source.fault("lacks the setting tokenizer.ggml.mask_token_id")
    if (width := source.integer("embedding_length")) != config.width:
        raise foreign(f"it has width = {width}, not {config.width}")
    if taps.min() < 0 or taps.max() > config.layers:
        raise foreign(f"it reads the layers {quoted(taps.tolist())}, of {config.layers}")
    if not 0 <= mask < config.vocabulary:
        raise foreign(f"its mask token is {mask}, in a vocabulary of {config.vocabulary}")
    return taps.tolist(), mask


def _read_selector(source: Source, config: Config) -> SelectorWeights:
    rank, candidates = source.integer("selector_rank"), source.integer("selector_top_k")
    if candidates > min(MAX_TOP_LOGPROBS, config.vocabulary):
        raise source.unsupported(f"has selector_top_k = {candidates}: at most {MAX_TOP_LOGPROBS} can run")
    before, after = (
        source.tensor(f"selector_{side}.weight", config.vocabulary, rank)
        for side in ("predecessor", "successor")
    )
    return SelectorWeights(source.matrix("selector_hidden", rank, config.width), before, after, candidates)
