"""Times the engine's own work, over a device that does nothing: python -m tests.engine.host_time

What a GPU does not hide of it lies between a step's results and the next launch.
"""

import statistics
import tempfile
import time
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from samebit.engine.core import Engine
from samebit.engine.files.synthetic import write_header_only
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Job, Sampling, Submit
from samebit.engine.startup.loading import load
from samebit.engine.startup.opening import open_model
from samebit.kernels.backend import DeviceMemory
from samebit.kernels.table import RESULT

REPEATS = 5
DRAFTS = {"draft": "none"}, {"draft": "mtp", "draft_max": 3}
RNG = np.random.default_rng(0)


def words(count):
    """As in prose, a few tokens are common and most are rare."""
    return np.minimum(RNG.zipf(1.2, count), 200_000).tolist()


class IdleDevice:
    """It has a GPU's limits, takes a copy of what is written, and samples at random."""

    kind = description = "cuda"

    def __init__(self):
        self._tokens, self._next = np.array(words(2**20), np.int32), 0
        self._staging = np.zeros(2**24, np.uint8)
        self.idle_seconds, self._idle_since = [], None

    def __getattr__(self, name):
        return lambda *_: 0

    def memory(self):
        return DeviceMemory(2**40, 2**40, False)

    def compile(self, programs):
        return [SimpleNamespace(calls=[], arithmetic="", run=self._run) for _ in programs]

    def _run(self):
        if self._idle_since:
            self.idle_seconds.append(time.perf_counter() - self._idle_since)
        self._idle_since = None

    def write(self, buffer, data):
        self._staging[: data.nbytes] = data.reshape(-1).view(np.uint8)

    def fetch(self, buffer):
        values = np.zeros((buffer.rows, buffer.width), buffer.dtype)
        tokens = values.reshape(-1)
        if buffer.region.name == "results":
            tokens.view(RESULT)["finite"], tokens = 1, tokens.view(RESULT)["token"]
        self._next = (self._next + len(tokens)) % 2**19
        tokens[:] = self._tokens[self._next : self._next + len(tokens)]

        def wait():
            if buffer.region.name == "results":
                self._idle_since = time.perf_counter()
            return values

        return wait


def start(path, **settings):
    options, device = EngineOptions(model=str(path), **settings), IdleDevice()
    return Engine(options, device, load(open_model(options, False), options, device, lambda _: None), "")


def shared_prompt_seconds(path, length):
    """Nine requests share a prompt, so eight of them wait for the first."""
    engine, prompt = start(path, draft="none"), words(length)
    began = time.process_time()
    for index in range(9):
        engine.handle(Submit(index, Job(prompt=[*prompt, index, index], max_tokens=1)))
    while engine.busy:
        engine.step()
    return time.process_time() - began


def decoding(path, sequences, prompt, reply, sampling, **settings):
    engine = start(path, parallel=sequences, cache_tokens=sequences * (prompt + reply + 1000), **settings)
    for index in range(sequences):
        engine.handle(
            Submit(index, Job(prompt=words(prompt), max_tokens=10**5, sampling=sampling), words(reply))
        )
    while not all(sequence.decoding for sequence in engine.admission.running) or engine.admission.waiting:
        engine.step()
    return engine


def unhidden_seconds(path, sequences, sampling, **settings):
    """For each step: without the lookahead, and with it."""
    engine, medians = decoding(path, sequences, 100, 1000, sampling, **settings), []
    for undisturbed in (None, lambda: True):
        engine.backend.idle_seconds.clear()
        for _ in range(60):
            engine.step(undisturbed=undisturbed)
        medians.append(statistics.median(engine.backend.idle_seconds))
    return medians


def step_seconds(path, *case, **settings):
    engine, seconds = decoding(path, *case, **settings), []
    for _ in range(60):
        began = time.process_time()
        engine.step()
        seconds.append(time.process_time() - began)
    return statistics.median(seconds)


def compare(name, base, other):
    times = [(base(), other()) for _ in range(REPEATS)]
    first, second = map(statistics.median, zip(*times, strict=True))
    print(f"{name}: {first * 1000:.2f} ms, {second * 1000:.2f} ms, {second / first:.2f}x", flush=True)


def main(path):
    write_header_only("0.8b", path)
    plain, penalised = Sampling(temperature=1), Sampling(temperature=1, presence_penalty=1.5)
    for sequences, drafts in product((1, 8, 32, 128), DRAFTS):
        without, ahead = (1e6 * each for each in unhidden_seconds(path, sequences, plain, **drafts))
        print(
            f"not hidden, of a step of {sequences} sequences, draft {drafts['draft']},"
            f" without and with the lookahead: {without:.0f} µs, {ahead:.0f} µs",
            flush=True,
        )
    compare(
        "8 wait on one prompt, of 10K and 100K tokens",
        lambda: shared_prompt_seconds(path, 10_000),
        lambda: shared_prompt_seconds(path, 100_000),
    )
    for drafts in DRAFTS:
        compare(
            f"a step of 128 sequences, 1,000 tokens in, without and with a penalty, draft {drafts['draft']}",
            lambda drafts=drafts: step_seconds(path, 128, 100, 1000, plain, **drafts),
            lambda drafts=drafts: step_seconds(path, 128, 100, 1000, penalised, **drafts),
        )
    compare(
        "a step of 32 sequences with n-grams, at 3K and 30K tokens",
        lambda: step_seconds(path, 32, 3000, 1, plain, draft="ngram", draft_max=4),
        lambda: step_seconds(path, 32, 30_000, 1, plain, draft="ngram", draft_max=4),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder) / "model.gguf")
