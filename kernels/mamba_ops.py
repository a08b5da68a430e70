"""Mamba-2. It belongs to the op set of ops.py, and keeps its rule."""

from __future__ import annotations

from dataclasses import dataclass

from .memory import Buffer, Vector
from .op_parts import RecurrentState, RmsNorm
from .table import StepTable

MAMBA_HEAD_DIM = 64
MAMBA_STATE_DIM = 128
MAMBA_STEP_FLOATS = 4  # a head's time step and decay, padded to 16 bytes
MAX_MAMBA_GROUP = 64  # heads that may share B and C, and so a norm

MAMBA_CONSTANTS = {
    "MAMBA_HEAD_DIM": MAMBA_HEAD_DIM,
    "MAMBA_STATE_DIM": MAMBA_STATE_DIM,
    "MAMBA_STEP_FLOATS": MAMBA_STEP_FLOATS,
}


@dataclass(frozen=True)
class Mamba:
    """Mamba-2, from its projections to the gated, normalised output, in recurrent form.

        v, B, C = silu(conv(vbc) + conv_bias);  time = softplus(dt + time_bias)
        S = exp(time * decay_rate) * S + outer(B, time * v);  y = S' C + skip * v
        out = norm(y * silu(z))

    Each head has its own v, time and S. A group is a run of heads that share B and C, and are normalised
    together; the norm has a weight for every column of the row.

    Nothing that enters S depends on S, so a row is first prepared whole, and its start is the log's record:

        | time and decay, by head | v, by head | B, by group | C, by group |
        | record_width ------------------------------------->|

    Replays and drafts are as RecurrentState describes. It goes by the table's sequences, not its rows.
    """

    table: StepTable
    vbc: Buffer
    z: Buffer
    dt: Buffer
    conv: Vector  # [CONV_TAPS, channels]; the last tap meets the current token
    conv_bias: Vector
    decay_rate: Vector  # ssm_a
    time_bias: Vector  # ssm_dt.bias
    skip: Vector  # ssm_d
    norm: RmsNorm
    groups: int
    state: RecurrentState
    out: Buffer

    DERIVED = ("heads", "group_heads", "record_width", "ring_length", "log_length")

    @staticmethod
    def channel_count(heads: int, groups: int) -> int:
        return heads * MAMBA_HEAD_DIM + 2 * groups * MAMBA_STATE_DIM

    @staticmethod
    def state_floats(heads: int) -> int:
        return heads * MAMBA_HEAD_DIM * MAMBA_STATE_DIM

    @staticmethod
    def record_floats(heads: int, groups: int) -> int:
        return heads * (MAMBA_STEP_FLOATS + MAMBA_HEAD_DIM) + groups * MAMBA_STATE_DIM

    @property
    def heads(self) -> int:
        return self.dt.width

    @property
    def group_heads(self) -> int:
        return self.heads // self.groups

    @property
    def record_width(self) -> int:
        return self.record_floats(self.heads, self.groups)

    @property
    def prepared_width(self) -> int:
        return self.record_width + self.groups * MAMBA_STATE_DIM

    @property
    def ring_length(self) -> int:
        return self.state.ring_length(self.state.max_drafts)

    @property
    def log_length(self) -> int:
        return self.state.log_length(self.state.max_drafts)

    @property
    def operations(self) -> int:
        """Of a full bucket, for profiles."""
        return 5 * self.out.rows * self.state_floats(self.heads)
