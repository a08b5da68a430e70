"""What a model does before its first layer and after its last."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...kernels import ops
from ...kernels.memory import Buffer, Matrix, Vector
from ...kernels.ops import Op, RmsNorm
from .source import Source
from .workspace import Pass

SUPPRESSED_KEY = "tokenizer.ggml.suppress_tokens"
SUPPRESSED_LOGIT = -1e9  # finite, so that such a token's logprob can be written in JSON


@dataclass(frozen=True)
class Ends:
    """A family sets these fields, or overrides a method. They are called in this order."""

    embedding_scale: float = 1.0
    embedding_norm: bool = False  # an RMS norm with no weights
    final_norm: str = "output_norm"
    logit_scale: float = 1.0
    logit_cap: float = 0.0  # logits become cap * tanh(logit / cap); 0 for none
    suppresses: bool = False  # whether the tokens that the file lists in SUPPRESSED_KEY are never chosen

    def residual(self, run: Pass, width: int) -> Buffer:
        """What the layers act on."""
        return run.buffer("x", width)

    def embed(self, run: Pass, source: Source, sampled: Buffer, weight: Matrix, x: Buffer) -> Iterator[Op]:
        """From tokens to x."""
        yield ops.Embed(run.table, sampled, weight, x)
        if self.embedding_norm or self.embedding_scale != 1:
            norm = _weightless_norm(source, x.width) if self.embedding_norm else None
            yield ops.AddRows(run.live, None, x, norm, x, self.embedding_scale)

    def start(self, run: Pass, source: Source, sampled: Buffer, x: Buffer) -> Iterator[Op]:
        """From x to whatever else the layers read."""
        yield from ()

    def side_inputs(self, run: Pass) -> list[Buffer]:
        """What `start` leaves for the layers, beside the residual."""
        return []

    def finish(self, run: Pass, source: Source, x: Buffer, hidden: Buffer) -> Iterator[Op]:
        yield ops.Normalize(run.live, x, source.norm(self.final_norm, x.width), hidden)

    def cap(self, live: Buffer, source: Source, logits: Buffer) -> Iterator[Op]:
        bias = _suppression(source, logits.width) if self.suppresses else None
        if bias or self.logit_cap or self.logit_scale != 1:
            yield ops.CapLogits(live, logits, self.logit_cap, self.logit_scale, bias)


def read_logit_cap(source: Source) -> float:
    return source.number("final_logit_softcapping") if source.setting("final_logit_softcapping") else 0.0


def _weightless_norm(source: Source, size: int) -> RmsNorm:
    ones = source.derived(f"{size} ones", lambda: np.ones(size))
    return RmsNorm(ones, source.number("attention.layer_norm_rms_epsilon"))


def _suppression(source: Source, vocabulary: int) -> Vector | None:
    tokens = np.asarray(source.file.metadata.get(SUPPRESSED_KEY, ()))
    if not tokens.size:
        return None
    if tokens.dtype.kind not in "iu" or tokens.min() < 0 or tokens.max() >= vocabulary:
        raise source.fault(f"needs token ids below {vocabulary} in {SUPPRESSED_KEY}")

    def bias() -> NDArray[np.float64]:
        return np.where(np.isin(np.arange(vocabulary), tokens), SUPPRESSED_LOGIT, 0.0)

    return source.derived(SUPPRESSED_KEY, bias)
