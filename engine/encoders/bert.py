"""BERT, XLM-RoBERTa and nomic-bert: a file's settings and weights, and the ops of one pass."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ...kernels import encoder_ops, ops
from ...kernels.arithmetic import rope_frequencies
from ...kernels.memory import Buffer, Matrix, TensorType, Vector, round_up
from ...kernels.ops import Op, Project, Target
from ..files.header import quoted
from ..files.model_file import ModelFile
from ..models.accounting import refuse_other_values, refuse_unhonoured_keys
from ..models.source import Source
from .buffers import EncoderBuffers, EncoderShape

# The length that sentence-transformers cuts inputs to, which is what the model was tuned for.
USUAL_CONTEXT = "samebit.usual_context"
POOLER, CLASSIFIER = "cls", "cls.output"


def classifier_of(file: ModelFile) -> str | None:
    """The matrix that gives the labels' logits. Some files have it under the pooler's name."""
    if f"{CLASSIFIER}.weight" in file.tensors:
        return CLASSIFIER
    lone = file.tensors.get(f"{POOLER}.weight")
    return POOLER if lone and lone.rows != lone.shape[-1] else None


def labels_of(file: ModelFile) -> int:
    name = classifier_of(file)
    return file.tensors[f"{name}.weight"].rows if name else 0


def ranks(file: ModelFile) -> bool:
    """A classifier with more labels has none that stands for relevance."""
    return labels_of(file) in (1, 2)


class Bert:
    """It needs no device. Whatever cannot run is refused here, in one line."""

    def __init__(self, file: ModelFile) -> None:
        self.file, self._source = file, Source(file)
        source, self._is_nomic = self._source, file.architecture == "nomic-bert"
        source.large_inputs = True
        self._refuse_settings()
        self._layers, self._heads = source.integer("block_count"), source.integer("attention.head_count")
        self._eps = source.number("attention.layer_norm_epsilon")
        width, self.longest = source.integer("embedding_length"), source.integer("context_length")
        if width % (4 * self._heads) or width // self._heads > encoder_ops.MAX_ENCODER_HEAD_DIM:
            raise source.unsupported(
                f"has heads of {width / self._heads:g}: only multiples of 4 up to"
                f" {encoder_ops.MAX_ENCODER_HEAD_DIM} can run"
            )
        usual = file.metadata.get(USUAL_CONTEXT)
        self.usual_context = usual if isinstance(usual, int) and 0 < usual < self.longest else self.longest
        self.vocabulary = source.tensor("token_embd.weight").rows
        self._classifier = classifier_of(file)
        self.shape = EncoderShape(
            width=width,
            inner=source.integer("feed_forward_length"),
            head_dim=width // self._heads,
            segments=source.tensor("token_types.weight").rows if source.has("token_types.weight") else 0,
            positions=0 if self._is_nomic else source.tensor("position_embd.weight").rows,
            labels=labels_of(file),
        )
        self.longest = min(self.longest, self.shape.positions or self.longest)
        self.usual_context = min(self.usual_context, self.longest)
        self._labels = self._read_classifier(self._classifier) if self._classifier else None
        self.program(EncoderBuffers.new(self.shape, encoder_ops.BLOCK_ROWS))
        for name in file.tensors.keys() - source.used:
            if not name.startswith(f"{POOLER}."):  # with no classifier, nothing reads the pooler
                raise source.unsupported(
                    f"has the tensor {quoted(name)}, for which samebit's {file.architecture} has no place:"
                    " its results would be wrong"
                )

    def _refuse_settings(self) -> None:
        source = self._source
        allowed: dict[str, tuple[object, ...]] = {
            "attention.causal": (False,),
            "hidden_activation": ("silu", "swiglu") if self._is_nomic else ("gelu",),
            "rope.scaling.type": ("none",),
        }
        refuse_unhonoured_keys(source, allowed)
        for key, values in allowed.items():
            refuse_other_values(source, key, values)

    @property
    def lacks_pooler(self) -> bool:
        """llama.cpp's converter drops the layer that a BERT classifier was trained behind."""
        return bool(self._classifier) and not self._has_pooler

    @property
    def _has_pooler(self) -> bool:
        return self._classifier == CLASSIFIER and self._source.has(f"{POOLER}.weight")

    def program(self, at: EncoderBuffers) -> list[Op]:
        program = list(self._embed(at))
        for index in range(self._layers):
            program += (*self._attention(at, f"blk.{index}"), *self._feed_forward(at, f"blk.{index}"))
        return [*program, encoder_ops.AverageRows(at.live_inputs, at.spans, at.x, at.pooled), *self._head(at)]

    def _embed(self, at: EncoderBuffers) -> Iterator[Op]:
        source, shape = self._source, self.shape
        yield ops.Embed(
            at.table, at.sampled, source.embedding("token_embd", self.vocabulary, shape.width), at.x
        )
        parts = {"token_types.weight": shape.segments, "position_embd.weight": shape.positions}
        if tensors := [source.tensor(name, rows, shape.width) for name, rows in parts.items() if rows]:
            table = source.derived("places", lambda: np.concatenate([t.values().ravel() for t in tensors]))
            yield encoder_ops.AddFromTable(at.live, at.taps, table, at.x)
        yield self._norm(at, "token_embd_norm")
        if self._is_nomic:
            frequencies = rope_frequencies(source.number("rope.freq_base", 10_000.0), shape.head_dim // 2)
            yield ops.Angles(at.table, frequencies, at.angles)

    def _attention(self, at: EncoderBuffers, block: str) -> Iterator[Op]:
        width, head_dim = self.shape.width, self.shape.head_dim
        qkv = at.wide(3 * width)
        q, k, v = (qkv.columns(width, part * width) for part in range(3))
        outs = {"qkv": qkv} if self._source.has(f"{block}.attn_qkv.weight") else {"q": q, "k": k, "v": v}
        targets = (self._target(f"{block}.attn_{part}", width, out) for part, out in outs.items())
        yield Project(at.live, at.x, None, tuple(targets))
        angles, distance = (at.angles, head_dim // 2) if self._is_nomic else (None, 0)
        yield encoder_ops.AttendWithin(
            at.live_blocks, at.blocks, q, k, v, self._heads, 1 / math.sqrt(head_dim), at.u, angles, distance
        )
        yield Project(at.live, at.u, None, (self._target(f"{block}.attn_output", width, at.x),), True)
        yield self._norm(at, f"{block}.attn_output_norm")

    def _feed_forward(self, at: EncoderBuffers, block: str) -> Iterator[Op]:
        width, inner = self.shape.width, at.wide(self.shape.inner)
        if self._is_nomic:
            gate, up = (self._source.matrix(f"{block}.ffn_{x}", inner.width, width) for x in ("gate", "up"))
            yield ops.GatedProject(at.live, at.x, None, gate, up, inner)
        else:
            yield Project(at.live, at.x, None, (self._target(f"{block}.ffn_up", width, inner),))
            yield encoder_ops.Gelu(at.live, inner, exact=True)
        yield Project(at.live, inner, None, (self._target(f"{block}.ffn_down", inner.width, at.x),), True)
        yield self._norm(at, f"{block}.layer_output_norm")

    def _head(self, at: EncoderBuffers) -> Iterator[Op]:
        if not self._labels:
            return
        state, width = at.pooled, self.shape.width
        if self._has_pooler:
            dense, state = self._source.float_matrix(POOLER, width, width), at.u.take(at.pooled.rows)
            yield Project(at.live_inputs, at.pooled, None, (Target(dense, state, self._bias(POOLER, width)),))
            yield ops.CapLogits(at.live_inputs, state, cap=1.0)  # which is tanh
        matrix, bias = self._labels
        yield Project(at.live_inputs, state, None, (Target(matrix, at.logits, bias),))

    def _read_classifier(self, name: str) -> tuple[Matrix, Vector | None]:
        """In float32, with rows of zeros up to a width that the ops can write."""
        labels, width = self.shape.labels, self.shape.width
        rows = round_up(labels, 4)
        weights = self._source.tensor(f"{name}.weight", labels, width).values().reshape(labels, width)
        stored = np.pad(weights, [(0, rows - labels), (0, 0)]).view(np.uint8)
        matrix = Matrix(name, TensorType.F32, rows, width, lambda first, count: stored[first : first + count])
        bias = self._bias(name, labels)
        return matrix, bias and Vector(bias.name, np.pad(bias.values, (0, rows - labels)))

    def _target(self, name: str, columns: int, out: Buffer) -> Target:
        return Target(self._source.matrix(name, out.width, columns), out, self._bias(name, out.width))

    def _bias(self, name: str, size: int) -> Vector | None:
        return self._source.vector(f"{name}.bias", size) if self._source.has(f"{name}.bias") else None

    def _norm(self, at: EncoderBuffers, name: str) -> Op:
        weight = self._source.vector(f"{name}.weight", at.x.width)
        return encoder_ops.LayerNorm(at.live, at.x, weight, self._bias(name, at.x.width), self._eps, at.x)
