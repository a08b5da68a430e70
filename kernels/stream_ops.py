"""The ops on a residual of several streams. They belong to the op set of ops.py, and keep its rule."""

from __future__ import annotations

from dataclasses import dataclass

from .memory import Buffer
from .op_parts import LiveCount, RmsNorm


@dataclass(frozen=True)
class Silu:
    live: LiveCount
    x: Buffer
    out: Buffer


@dataclass(frozen=True)
class NormalizeStreams:
    """A row is several streams side by side, each a multiple of 32 wide, and each is normalised alone.

    The norm has a weight for every column of the row.
    """

    live: LiveCount
    x: Buffer
    norm: RmsNorm
    streams: int
    out: Buffer


@dataclass(frozen=True)
class MixStreams:
    """out = the sum over the streams s, in order, of sigmoid(gates_s) * x_s."""

    live: LiveCount
    x: Buffer
    gates: Buffer
    out: Buffer


@dataclass(frozen=True)
class AddToStreams:
    """x_s += 2 sigmoid(gates[s]) * y, for each stream s."""

    live: LiveCount
    x: Buffer
    gates: Buffer
    y: Buffer


@dataclass(frozen=True)
class GateStreams:
    """out_s = sigmoid(sign(a) sqrt(max(|a|, 1e-6))) * value, with a = keys_s . queries_s / sqrt(width)."""

    live: LiveCount
    keys: Buffer
    queries: Buffer
    value: Buffer  # as wide as one stream
    out: Buffer


StreamOp = Silu | NormalizeStreams | MixStreams | AddToStreams | GateStreams
