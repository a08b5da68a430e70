"""The `embed` case: one request with 1,000 short passages, beside llama-server at its best."""

from __future__ import annotations

import base64
import random
import statistics
import time
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from ...engine.verify.hardware import PASSAGE
from .launches import OURS, PEER, SERVE, ServerLaunch, Sides
from .process import Server, started

CASE = "embed"
DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PASSAGES, WORDS = 1000, (15, 45)
TRIAL_PASSAGES, WARM_UP_PASSAGES = 128, 16
# The peer's slots and batch sizes. It masks one square of attention for a whole batch, so more is not better.
PEER_BATCHES = ((1, 512), (4, 512), (16, 512), (64, 2048))
PEER_SLOT_TOKENS = 256


class EmbeddingRuns(Struct):
    side: str
    command: tuple[str, ...]
    tokens: int = 0
    seconds: list[float] = []
    cpu_seconds: list[float] = []  # of the server and its children
    least_cosine: float = 1.0  # with samebit's vectors


def passages(count: int) -> list[str]:
    """Each starts with its own number, so that no prefix can be reused."""
    rng, words = random.Random(0), [word for word in PASSAGE.split() if word.rstrip(".,").isalpha()]
    return [" ".join([f"{n}.", *rng.choices(words, k=rng.randint(*WORDS))]) for n in range(count)]


@dataclass
class EmbeddingBench:
    model: Path
    sides: Sides
    count: int = PASSAGES
    _ours: NDArray[np.float32] | None = field(default=None, init=False)

    def run(self, launches: int, repeats: int) -> list[EmbeddingRuns]:
        """The sides take turns, launch by launch."""
        sides = self.sides
        flags = ("-m", str(self.model), "--device", sides.device, *sides.thread_flags(), *sides.serve_flags)
        results = [EmbeddingRuns(OURS, (*SERVE, *flags))]
        if sides.peer:
            results.append(EmbeddingRuns(PEER, self._best_peer()))
        for _, runs in product(range(launches), results):
            self._measure(runs, self.count, repeats)
        return results

    def _best_peer(self) -> tuple[str, ...]:
        sides, trials = self.sides, []
        for (slots, batch), flash in product(PEER_BATCHES, ("on", "off")):
            command = (
                *(str(sides.peer), "-m", str(self.model), "--embeddings", "--cache-ram", "0", "-fa", flash),
                *(
                    "-np",
                    str(slots),
                    "-c",
                    str(slots * PEER_SLOT_TOKENS),
                    "-b",
                    str(batch),
                    "-ub",
                    str(batch),
                ),
                *(*sides.peer_device_flags(), *sides.thread_flags(), *sides.peer_flags),
            )
            trials.append(EmbeddingRuns(PEER, command))
            self._measure(
                trials[-1], min(self.count, TRIAL_PASSAGES) if sides.device == "cpu" else self.count, 1
            )
        return min(trials, key=lambda trial: trial.seconds).command

    def _measure(self, runs: EmbeddingRuns, count: int, repeats: int) -> None:
        texts = passages(count)
        with started(ServerLaunch(runs.side, "none", (), runs.command)) as server:
            _embed(server, [text.partition(" ")[2] for text in texts[:WARM_UP_PASSAGES]])
            for _ in range(repeats):
                began, used = time.perf_counter(), server.cpu_seconds()
                vectors, runs.tokens = _embed(server, texts)
                runs.seconds.append(time.perf_counter() - began)
                runs.cpu_seconds.append(server.cpu_seconds() - used)
        if runs.side == OURS:
            self._ours = vectors
        elif self._ours is not None:
            runs.least_cosine = float((vectors * self._ours).sum(1).min())


def _embed(server: Server, texts: list[str]) -> tuple[NDArray[np.float32], int]:
    reply = server.client.post("/v1/embeddings", {"input": texts, "encoding_format": "base64"})
    ordered = sorted(reply["data"], key=lambda each: each["index"])
    vectors = np.array([np.frombuffer(base64.b64decode(each["embedding"]), "<f4") for each in ordered])
    return vectors, reply["usage"]["prompt_tokens"]


def embedding_report(name: str, count: int, results: list[EmbeddingRuns]) -> str:
    lines = [
        f"{name}: {count} passages in one request; medians\n",
        "| Server | Tokens | Seconds (least to most) | Passages/s | CPU-seconds |",
        "|---|---|---|---|---|",
    ]
    medians = [statistics.median(runs.seconds) for runs in results]
    for runs, seconds in zip(results, medians, strict=True):
        spread = f"{seconds:.2f} ({min(runs.seconds):.2f} to {max(runs.seconds):.2f})"
        cells = (
            runs.side,
            runs.tokens,
            spread,
            f"{count / seconds:.0f}",
            f"{statistics.median(runs.cpu_seconds):.2f}",
        )
        lines.append(f"| {' | '.join(map(str, cells))} |")
    for peer, seconds in zip(results[1:], medians[1:], strict=True):
        lines.append(
            f"\nsamebit is {seconds / medians[0]:.2f}x as fast. The vectors agree to a cosine of"
            f" {peer.least_cosine:.4f}. The peer's best flags were: {' '.join(peer.command[3:])}"
        )
    return "\n".join(lines)
