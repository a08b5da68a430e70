"""Checks of gathering logit rows and choosing tokens from them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from .. import ops
from ..backend import Backend
from ..memory import I32, Buffer
from ..reference.backend import ReferenceBackend
from ..storage import digest
from ..table import ADJUSTMENT, RESULT, SAMPLE, HostTable, StepTable, bucket_for, words
from .check import Check, CheckResult, relative_error, same_bits
from .playback import Array
from .rig import Operands, Rig

ROWS = 32
ADJUSTED = 60
OFF = {"forced": -1, "mask": -1, "top_p": 1.0}
SETTINGS: list[dict[str, Any]] = [
    {},
    {"top_logprobs": 20},
    {"top_logprobs": 5, "forced": 17},
    {"mask": 0, "top_logprobs": 1},
    {"adjustments": ADJUSTED},
    {"temperature": 1.0},
    {"temperature": 2.0, "top_logprobs": 3},
    {"temperature": 1e-4},
    {"temperature": 5.0, "top_k": 1},
    {"temperature": 5.0, "top_k": 3},
    {"temperature": 1.0, "top_k": 20, "top_p": 0.95},
    {"temperature": 9.0, "top_k": 700},
    {"temperature": 3.0, "top_k": 10**6},
    {"temperature": 1.0, "top_p": 0.5},
    {"temperature": 4.0, "top_p": 0.2},
    {"temperature": 4.0, "top_p": 1e-6},
    {"temperature": 3.0, "min_p": 0.3},
    {"temperature": 3.0, "top_k": 40, "top_p": 0.7, "min_p": 0.05},
    {"temperature": 1.5, "mask": 0, "adjustments": ADJUSTED, "top_k": 10},
    {"temperature": 1.0, "mask": 1, "top_k": 20, "top_p": 0.9},
    {"temperature": 1.0, "mask": 2},
    {"temperature": 0.7, "adjustments": ADJUSTED, "top_logprobs": 20},
]


class _Sampler:
    def __init__(self, vocabulary: int, rounds: int) -> None:
        make = Operands()
        rng, count = make.rng, len(SETTINGS)
        self.logits = 3 * rng.standard_normal((count + 2, vocabulary), np.float32)
        self.logits[[1, 9]] = np.rint(self.logits[[1, 9]] / 2)  # ties
        self.logits[count, 5], self.logits[count + 1, -1] = np.nan, np.inf
        self.samples = np.zeros((rounds, count + 2), SAMPLE)
        self.edits = np.zeros((count + 2, ADJUSTED), ADJUSTMENT)
        for row, settings in enumerate([*SETTINGS, {"temperature": 1.0, "top_p": 0.5}, {}]):
            for name, value in (OFF | settings | {"first_adjustment": row * ADJUSTED}).items():
                self.samples[name][:, row] = value
            self.edits["token"][row] = np.sort(np.argsort(-self.logits[row])[:: vocabulary // 300][:ADJUSTED])
        self.edits["penalty"] = rng.uniform(1, 2, self.edits.shape)
        self.edits["bias"] = rng.uniform(-5, 8, self.edits.shape)
        self.samples["seed"] = rng.integers(2**64, size=self.samples.shape, dtype=np.uint64)
        self.samples["position"] = rng.integers(2**18, size=self.samples.shape)
        self.masks = np.zeros((3, -(-vocabulary // 32)), np.uint32)  # half of all tokens, three, and none
        self.masks[0], self.masks[1, 3] = rng.integers(2**32, size=self.masks.shape[1]), 0x80000003

        self.source, self.gathered = make.activations(ROWS, vocabulary), make.activations(ROWS, vocabulary)
        self.whole = Buffer.new("table", 1, StepTable.size(ROWS, 1, ROWS, 1), I32)
        self.edit_buffer = Buffer.new("adjustments", self.edits.size, words(ADJUSTMENT), I32)
        self.mask_buffer = Buffer.new("masks", *self.masks.shape, I32)
        self.sampled = Buffer.new("sampled", 1, 2 * ROWS, I32)
        self.results = Buffer.new("results", ROWS, words(RESULT), I32)

    def _program(self, table: StepTable) -> list[ops.Op]:
        logits, results = self.gathered.take(table.samples.rows), self.results.take(table.samples.rows)
        return [
            ops.Gather(table, self.source, logits),
            ops.Sample(table, logits, self.edit_buffer, self.mask_buffer, self.sampled, results),
        ]

    def run(self, backend: Backend, batches: Sequence[int]) -> list[Array]:
        """For each batch size, a result for every sample, with the unspecified fields zeroed."""
        rig, runs = Rig(backend), []
        tables = [StepTable.within(self.whole, ROWS, 1, bucket_for(batch)) for batch in batches]
        plans = rig.compile([self._program(table) for table in tables])
        rig.write(self.source, self.logits)
        backend.write(self.edit_buffer, self.edits)
        backend.write(self.mask_buffer, self.masks)
        samples = self.samples.reshape(-1).copy()
        samples["row"] = np.arange(len(samples)) % len(self.logits)
        for batch, table, plan in zip(batches, tables, plans, strict=True):
            host, parts = HostTable(table), []
            for first in range(0, len(samples), batch):
                part = samples[first : first + batch]
                part["destination"] = 2 * np.arange(len(part)) + 1
                host.counts[0], host.samples[: len(part)] = (ROWS, 1, len(part), len(part)), part
                backend.write(self.whole, host.used(0))
                plan.run()
                results = rig.read(self.results.take(len(part))).reshape(-1).view(RESULT)
                results["token"][results["token"] != rig.read(self.sampled)[0, part["destination"]]] = -1
                parts.append(results)
            runs.append(_specified(np.concatenate(parts), samples, self.source.width))
        return runs


def _specified(results: Array, samples: Array, vocabulary: int) -> Array:
    unasked = np.arange(results["top_tokens"].shape[1]) >= samples["top_logprobs"][:, None]
    results["top_tokens"][unasked], results["top_logprobs"][unasked] = 0, 0
    valid = (results["token"] >= 0) & (results["token"] < vocabulary)
    results[(results["finite"] == 0) & valid] = 0
    return results


def _sample(vocabulary: int, rounds: int, backend: Backend) -> CheckResult:
    sampler, batches = _Sampler(vocabulary, rounds), (len(SETTINGS) + 2, 1, 5)
    first, *others = sampler.run(backend, batches)
    (expected,) = sampler.run(ReferenceBackend(), batches[:1])
    differences = [
        f"{n} rows" for n, run in zip(batches[1:], others, strict=True) if not same_bits(run, first)
    ]
    for name in ("token", "finite", "top_tokens"):
        if not same_bits(first[name], expected[name]):
            wrong = np.unique(np.nonzero(first[name] != expected[name])[0] % len(sampler.logits))
            differences.append(f"{name} is not the reference's with settings {wrong.tolist()}")
    error = np.max(
        [relative_error(first[name], expected[name]) for name in ("logprob", "gap", "top_logprobs")]
    )
    return CheckResult(float(error), 1e-5, tuple(differences), digest(first.tobytes()))


def checks() -> Iterator[Check]:
    for vocabulary, rounds in ((1001, 6), (248_320, 1)):
        yield Check(f"sample-{vocabulary}", partial(_sample, vocabulary, rounds))
