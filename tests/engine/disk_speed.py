"""What the cache on disk saves and costs: `python -m tests.engine.disk_speed -m FILE --tokens N`.

A chat of N random tokens is read cold. Its last turn is then asked again of a new engine, which has only the
disk. Decoding is timed while that whole chat waits to be written, and with nothing to write, by turns.
"""

import argparse
import os
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from samebit.engine.cache.disk.folder import folder_path
from samebit.engine.core import Engine
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Cancel, Job, Output, Sampling, Submit
from samebit.engine.verify.probes import complete, merge
from samebit.kernels.storage import cache_dir
from tests.engine.disk_folders import private_cache, stored_files

LAST_TURN, REPLY = 32, 8  # tokens
LONGEST_DECODE = 1000


def first_token(engine, job):
    """The seconds until it, and the whole reply."""
    began, seconds, total = time.perf_counter(), None, Output(0)
    engine.handle(Submit(0, job))
    while not total.finish:
        merge(total, engine.step().outputs)
        if total.tokens and seconds is None:
            seconds = time.perf_counter() - began
    return seconds, total


def resume(engine, job, cold_seconds, cold, how):
    seconds, reply = first_token(engine, job)
    same = reply.tokens == cold.tokens
    print(
        f"resumed, {how}: {seconds:.3f} s, {cold_seconds / seconds:.1f} times faster;"
        f" {reply.from_disk} tokens from disk; bits {'equal' if same else 'DIFFER'}",
        flush=True,
    )
    return same and reply.from_disk > 0


def decode_step(engine, history, seconds, writing):
    """The mean seconds of a step, the bytes a second that were written, and whether more were waiting."""
    engine.disk.erase()
    complete(engine, [])
    engine.handle(Submit(1, Job(prompt=[1, 2, 3], max_tokens=LONGEST_DECODE + 100, use_cache=False)))
    if writing:
        engine.handle(Submit(2, history))  # it is in memory, and no longer on disk
    for _ in range(8):
        engine.step()
    assert engine.admission.load.running == 1, "the chat is being read again"
    began, steps, written = time.perf_counter(), 0, 0
    while (elapsed := time.perf_counter() - began) < seconds and steps < LONGEST_DECODE:
        traffic = engine.step().disk
        steps, written = steps + 1, written + (traffic.written if traffic else 0)
    behind = engine.disk.saving
    engine.handle(Cancel(1))
    engine.step()
    return elapsed / steps, written / elapsed, behind


def decode_cost(engine, history, seconds, rounds):
    engine.drafting = engine.drafting.fixed_at(0)  # so that all steps are alike
    quiet, busy = [], []
    for _ in range(rounds):
        quiet.append(decode_step(engine, history, seconds, writing=False)[0])
        step, rate, behind = decode_step(engine, history, seconds, writing=True)
        busy.append(step)
        print(
            f"  a decode step: {quiet[-1] * 1000:.3f} ms quiet, {step * 1000:.3f} ms writing"
            f" {rate / 1e6:.0f} MB/s{'' if behind else ' (it ran out of things to write)'}",
            flush=True,
        )
    print(f"writing costs decode {100 * (1 - sum(quiet) / sum(busy)):.1f}%", flush=True)


def forget_files():
    """So that they are read from the disk itself."""
    for path in stored_files(folder_path()):
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(args):
    context = args.tokens + LONGEST_DECODE + 200
    options = EngineOptions(
        model=args.model,
        device=args.device,
        threads=args.threads,
        context=context,
        parallel=2,
        cache_tokens=2 * context,
        cache_disk=2**40,
    )
    with closing(Engine.start(options)) as engine:
        print(engine.ready.description, flush=True)
        prompt = np.random.default_rng(0).integers(engine.ready.vocab_size, size=args.tokens).tolist()
        job = Job(prompt=prompt, max_tokens=REPLY, sampling=Sampling(temperature=1), top_logprobs=4)
        history = Job(prompt=prompt[: 1 - LAST_TURN], max_tokens=1)
        uncached = replace(job, use_cache=False, checkpoints=(args.tokens - LAST_TURN,))
        cold_seconds, cold = first_token(engine, uncached)
        print(f"cold: {args.tokens} tokens in {cold_seconds:.3f} s", flush=True)
        began = time.perf_counter()
        complete(engine, [history])
        nbytes = sum(path.stat().st_size for path in stored_files(folder_path()))
        print(f"saved {nbytes / 1e6:.0f} MB in {time.perf_counter() - began:.3f} s, while idle", flush=True)
    with closing(Engine.start(options)) as engine:
        good = resume(engine, job, cold_seconds, cold, "after a restart")
        history = replace(history, prompt=prompt[: 2 - LAST_TURN])  # which goes on from the restored state
        decode_cost(engine, history, args.seconds, args.rounds)
        complete(engine, [history])
        engine.cache.drop_idle()
        forget_files()
        return resume(engine, job, cold_seconds, cold, "with the files out of the system's cache") and good


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", "--model", required=True, help="a GGUF file")
    parser.add_argument("--tokens", type=int, required=True)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("-t", "--threads", type=int)
    parser.add_argument("--seconds", type=float, default=1.5, help="of each timed stretch of decoding")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args(argv)
    cache_dir().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_dir()) as folder, private_cache(Path(folder)):
        return 0 if measure(args) else 1


if __name__ == "__main__":
    raise SystemExit(main())
