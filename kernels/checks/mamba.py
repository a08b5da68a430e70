"""Checks of Mamba-2."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from .. import ops
from ..backend import Backend, Program
from ..mamba_ops import MAMBA_HEAD_DIM, Mamba
from ..memory import Buffer, TensorType
from ..ops import CONV_TAPS, RecurrentState
from ..table import StepTable, bucket_for
from .check import Check, CheckResult
from .dense import product_tolerance
from .playback import (
    DRAFTS,
    LARGE_LENGTHS,
    LENGTHS,
    SLOTS,
    Subject,
    judge,
    normal_rows,
    usual_schedules,
    with_long_drafts,
)
from .rig import Operands


def _state(heads: int, groups: int, drafts: int, slots: int) -> RecurrentState:
    widths = (
        Mamba.state_floats(heads),
        RecurrentState.ring_length(drafts) * Mamba.channel_count(heads, groups),
        RecurrentState.log_length(drafts) * Mamba.record_floats(heads, groups),
    )
    whole = Buffer.new("slots", slots, 64 + sum(widths))
    matrices, ring, log = (whole.columns(width, 64 + sum(widths[:i])) for i, width in enumerate(widths))
    return RecurrentState(matrices, ring, log, drafts)


def mamba(
    heads: int,
    groups: int,
    drafts: int,
    backend: Backend,
    lengths: Sequence[int] = LENGTHS,
    projected: bool = False,
) -> CheckResult:
    """If `projected`, a matrix follows, to which a backend may hand the output as int8."""
    make, rows = Operands(), bucket_for(sum(lengths))
    channels, inner = Mamba.channel_count(heads, groups), heads * MAMBA_HEAD_DIM
    state = _state(heads, groups, drafts, max(SLOTS, len(lengths)))
    vbc, z, dt, out, product = (
        make.activations(rows, width) for width in (channels, inner, heads, inner, 32)
    )
    conv, conv_bias, norm = make.vector(CONV_TAPS * channels), make.vector(channels), make.norm(inner)
    rate, bias, skip = make.vector(heads, -2, -0.05), make.vector(heads, -5, 0), make.vector(heads, 0.5, 1.5)
    matrix = make.matrix(TensorType.Q8_0, product.width, inner)
    inputs = {buffer: normal_rows(make.rng, buffer.width, lengths) for buffer in (vbc, z, dt)}
    inputs[dt][0][20], inputs[dt][0][21] = 100, -100  # softplus must not overflow

    def program(table: StepTable) -> Program:
        n = table.rows.rows
        given = table, vbc.take(n), z.take(n), dt.take(n), conv, conv_bias, rate, bias, skip, norm
        project = ops.Project(table.live_rows, out.take(n), None, (ops.Target(matrix, product.take(n)),))
        return [Mamba(*given, groups, state, out.take(n)), *[project] * projected]

    schedules = usual_schedules(lengths, drafts)
    if small_steps := schedules.get("small steps"):
        schedules["drafts too long to log"] = with_long_drafts(small_steps, drafts)
    subject = Subject(program, inputs, [product if projected else out], lengths)
    return judge(backend, subject, schedules, product_tolerance([matrix.type]) if projected else 2e-5)


def checks() -> Iterator[Check]:
    for heads, groups, drafts in ((6, 2, 3), (1, 1, 0), (2, 2, 15)):
        yield Check(f"mamba-{heads}over{groups}-{drafts}drafts", partial(mamba, heads, groups, drafts))
    yield Check("mamba-8over1-handoff", partial(mamba, 8, 1, DRAFTS, lengths=(37, 9), projected=True))
    yield Check("mamba-2000-rows", partial(mamba, 2, 1, DRAFTS, lengths=LARGE_LENGTHS))
