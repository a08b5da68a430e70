"""Turns an op into its C function's name and arguments. Fields follow the structures in c/ops/."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from .. import ops
from ..memory import Buffer, Region, Vector
from ..table import StepTable
from . import scratch
from .pages import Memory
from .pool import Fields
from .weights import Weights, panels


class Lowering:
    """Binds ops to addresses. It holds the memory that they point to, so plans must hold it."""

    def __init__(
        self, regions: Mapping[Region, Memory], weights: Weights, arena: Memory, threads: int
    ) -> None:
        self._held = (list(regions.values()), arena)
        self._starts = {region: memory.ctypes.data for region, memory in regions.items()}
        self._arena = arena.ctypes.data
        self._weights = weights
        self._threads = threads
        self._taps: dict[Vector, NDArray[np.float32]] = {}

    def call(self, op: ops.Op) -> tuple[str, Fields]:
        areas, _ = scratch.lay_out(op, self._threads, self._arena)
        buffer, norm, matrix = self._buffer, self._norm, self._weights.matrix
        match op:
            case ops.Embed():
                sampled = self._address(op.sampled)
                return "embed", (self._table(op.table), sampled, matrix(op.weight), buffer(op.out))
            case ops.Angles():
                return "angles", (self._table(op.table), buffer(op.out), tuple(map(float, op.frequencies)))
            case ops.Normalize():
                return "normalize", (self._address(op.live), buffer(op.x), norm(op.norm), buffer(op.out))
            case ops.Project(targets=[head]) if scratch.shortlists(op):
                source = self._source(op, areas)
                return "shortlist", (source, matrix(head.weight), buffer(head.out), areas["peaks"])
            case ops.Project():
                count = sum(panels(target.weight) for target in op.targets)
                targets = [(matrix(t.weight), buffer(t.out), self._vector(t.bias)) for t in op.targets]
                return "project", (self._source(op, areas), op.accumulate, count, targets)
            case ops.GatedProject():
                return "gated_project", (
                    self._source(op, areas),
                    matrix(op.gate),
                    matrix(op.up),
                    buffer(op.out),
                )
            case ops.Experts():
                return "experts", self._experts(op, areas)
            case ops.StoreKv():
                return "store_kv", (self._table(op.table), buffer(op.k), buffer(op.v), self._heads(op))
            case ops.Attend():
                shape = op.heads, op.gated, buffer(op.out), op.first_key, 1 / op.score_scale
                split = scratch.attention_split(op), areas["partials"]
                return "attend", (self._table(op.table), buffer(op.q), self._heads(op), shape, split)
            case ops.DeltaNet():
                return "delta_net", self._delta_net(op)
            case ops.Remember():
                return "remember", (self._table(op.table), buffer(op.x), buffer(op.ring))
            case ops.PairWithPrevious():
                first = buffer(op.x), norm(op.x_norm)
                second = buffer(op.hidden), buffer(op.ring), norm(op.hidden_norm)
                return "pair_with_previous", (self._table(op.table), first, second, buffer(op.out))
            case ops.Gather():
                return "gather", (self._table(op.table), buffer(op.x), buffer(op.out))
            case ops.Sample():
                inputs = buffer(op.logits), self._address(op.adjustments), buffer(op.masks)
                outputs = self._address(op.sampled), buffer(op.results)
                workspaces = areas["workspaces"], scratch.padded_vocabulary(op)
                surveys = areas["surveys"], scratch.stretches(op)
                return "sample", (self._table(op.table), inputs, outputs, workspaces, surveys)

    def _address(self, buffer: Buffer) -> int:
        return self._starts[buffer.region] + buffer.offset

    def _buffer(self, buffer: Buffer) -> Fields:
        return self._address(buffer), buffer.stride, buffer.width

    def _vector(self, vector: Vector | None) -> int:
        return self._weights.address(vector) if vector else 0

    def _norm(self, norm: ops.RmsNorm | None) -> Fields:
        return (self._vector(norm.weight), float(norm.eps)) if norm else (0, 0.0)

    def _table(self, table: StepTable) -> Fields:
        views = table.counts, table.rows, table.sequences, table.samples, table.pages
        return [self._address(view) for view in views]

    @staticmethod
    def _staging(name: str, areas: Mapping[str, int], columns: int) -> Fields:
        return areas.get(f"{name}.parts", 0), areas.get(f"{name}.values", 0), columns

    def _source(self, op: ops.Project | ops.GatedProject, areas: Mapping[str, int]) -> Fields:
        staging = self._staging("input", areas, op.x.width)
        return self._address(op.live), self._buffer(op.x), self._norm(op.norm), staging

    def _bank(self, name: str, weights: ops.SwiGlu, used: int, areas: Mapping[str, int]) -> Fields:
        return (
            [self._weights.matrix(matrix) for matrix in (weights.gate, weights.up, weights.down)],
            (weights.gate.experts, used, areas[f"{name}.picks"], areas[f"{name}.groups"]),
            self._staging(f"{name}.input", areas, weights.gate.columns),
            self._staging(f"{name}.hidden", areas, weights.down.columns),
            areas[f"{name}.outputs"],
        )

    def _experts(self, op: ops.Experts, areas: Mapping[str, int]) -> Fields:
        banks = [self._bank("routed", op.routed, op.used, areas)]
        if op.shared:
            banks.append(self._bank("shared", op.shared.weights, 1, areas))
        scores = self._buffer(op.scores), self._buffer(op.shared.score) if op.shared else (0, 0, 0)
        return self._address(op.live), self._buffer(op.x), self._norm(op.norm), scores, len(banks), banks

    def _heads(self, op: ops.StoreKv | ops.Attend) -> Fields:
        """The norm, the rotation and the cache."""
        cache = op.cache
        return (
            self._norm(op.norm),
            (self._buffer(op.rope.angles), op.rope.adjacent_pairs),
            (self._buffer(cache.keys), cache.key_type == "q8_0"),
            (self._buffer(cache.values), cache.value_type == "q8_0"),
            (cache.heads, cache.head_dim),
        )

    def _delta_net(self, op: ops.DeltaNet) -> Fields:
        if op.conv not in self._taps:
            self._taps[op.conv] = np.ascontiguousarray(op.conv.values.reshape(-1, ops.CONV_TAPS).T)
        state = op.state
        return (
            self._table(op.table),
            [self._buffer(buffer) for buffer in (op.qkv, op.z, op.alpha, op.beta)],
            (self._taps[op.conv].ctypes.data, self._vector(op.decay_rate), self._vector(op.time_bias)),
            (self._norm(op.norm), op.key_heads, op.value_heads),
            [self._buffer(buffer) for buffer in (state.matrices, state.ring, state.log)],
            (state.ring_length(state.max_drafts), state.log_length(state.max_drafts)),
            self._buffer(op.out),
        )
