"""Checks of the ops around a drafter's layers, which a backend may join or shorten."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from .. import ops
from ..backend import Backend, Program
from ..memory import I32, Buffer, Matrix, TensorType
from ..storage import digest
from ..table import ADJUSTMENT, RESULT, HostTable, StepTable, bucket_for, words
from ..tensor_types import dequantize
from .check import Check, CheckResult
from .playback import LENGTHS, SLOTS, Subject, judge, normal_rows, usual_schedules
from .rig import Operands, Rig

VOCABULARY, WIDTH = 32_771, 256  # as few rows as any backend shortlists
BUCKETS = 32, 2


def draft_program(
    matrix: Matrix, rows: int, norm: ops.RmsNorm | None = None
) -> tuple[ops.Project, ops.Sample]:
    """A draft's last two ops."""
    whole = Buffer.new("table", 1, StepTable.size(rows, rows, rows, rows), I32)
    table = StepTable.within(whole, rows, rows, rows)
    logits, x = Operands.activations(rows, matrix.rows), Operands.activations(rows, matrix.columns)
    sample = ops.Sample(
        table,
        logits,
        Buffer.new("adjustments", 1, words(ADJUSTMENT), I32),
        Buffer.new("masks", 1, matrix.rows // 32 + 1, I32),
        Buffer.new("sampled", 1, rows, I32),
        Buffer.new("results", rows, words(RESULT), I32),
    )
    return ops.Project(table.live_rows, x, norm, (ops.Target(matrix, logits),), shortlist=True), sample


def _head(backend: Backend) -> CheckResult:
    """Each row of x gives one token a logit of 30, and three others 29, which no estimate tells from it."""
    rig = Rig(backend)
    matrix = rig.matrix(TensorType.Q6_K, VOCABULARY, WIDTH)
    tokens = rig.rng.choice(VOCABULARY, 16 * BUCKETS[0], replace=False)
    weights = dequantize(matrix.read(0, VOCABULARY)[tokens], matrix.type)
    longest = np.argsort(-np.linalg.norm(weights, axis=1))[: 4 * BUCKETS[0]].reshape(-1, 4)  # so x is short
    planted, x = tokens[longest], (np.linalg.pinv(weights[longest]) @ [30, 29, 29, 29]).astype(np.float32)
    programs, chosen = [draft_program(matrix, rows) for rows in BUCKETS], []
    for rows, (project, sample), plan in zip(BUCKETS, programs, rig.compile(programs), strict=True):
        host = HostTable(sample.table)
        host.counts[0] = rows, rows, rows, rows
        samples = host.samples
        samples["forced"], samples["mask"], samples["top_p"] = -1, -1, 1.0
        samples["destination"], samples["temperature"][1::2] = np.arange(rows), 0.02
        backend.write(sample.table.whole, host.words)
        rig.write(project.x, x[:rows])
        plan.run()
        chosen.append(rig.read(sample.sampled)[0])
    differences = () if np.array_equal(chosen[1], chosen[0][: BUCKETS[1]]) else ("a small bucket",)
    return CheckResult(
        float(np.mean(chosen[0] != planted[:, 0])), 0.0, differences, digest(chosen[0].tobytes())
    )


def _input(backend: Backend) -> CheckResult:
    make, width, vocabulary, rows = Operands(), 768, 50, bucket_for(sum(LENGTHS))
    x, hidden, pair, angles = (make.activations(rows, columns) for columns in (width, width, 2 * width, 6))
    ring, sampled = Buffer.new("slots", SLOTS, 8 * width), Buffer.new("sampled", 1, 1, I32)
    embedding, x_norm, hidden_norm = (
        make.matrix(TensorType.Q4_K, vocabulary, width),
        make.norm(width),
        make.norm(width),
    )

    def program(table: StepTable) -> Program:
        n = table.rows.rows
        return [
            ops.Angles(table, (1.0, 0.1, 0.01), angles.take(n)),
            ops.Embed(table, sampled, embedding, x.take(n)),
            ops.PairWithPrevious(table, x.take(n), x_norm, hidden.take(n), ring, hidden_norm, pair.take(n)),
            ops.Remember(table, hidden.take(n), ring),
        ]

    tokens = [make.rng.integers(vocabulary, size=length) for length in LENGTHS]
    subject = Subject(program, {hidden: normal_rows(make.rng, width)}, [pair, angles], tokens=tokens)
    return judge(backend, subject, usual_schedules(), 1e-6)


def checks() -> Iterator[Check]:
    yield Check("draft-input", _input)
    yield Check("draft-head", _head)
