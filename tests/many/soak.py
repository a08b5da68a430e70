"""Clients switch among three models, of which two fit: `python -m tests.many.soak --seconds 600`.

Every reply must have the bits that it had with room for all, and no process or file may be left over.
Flags that are not this program's go to the server.
"""

import argparse
import random
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from samebit.engine.files.synthetic import write_model
from samebit.engine.startup.memory_plan import RESERVE
from tests.many.routers import serving_many
from tests.serving.servers import is_gone, wait_until
from tests.serving.streams import COMPLETIONS, scores_of, streaming

SIZES = ["-c", 512, "--parallel", 2, "--batch-tokens", 32, "--cache-tokens", 1024, "--checkpoints", 4]
PROMPTS = ["One fish, two fish. " * 6, "One fish, two fish. " * 6 + "Red fish.", "def main():"]
OTHER_FILES = 8  # that a front end may have open beyond those at its start: pools' pipes, a last connection


def generate_models(folder):
    for seed, shape in enumerate(("tiny", "tiny-moe", "tiny-deep")):
        write_model(shape, folder / f"{shape}.gguf", seed=seed)
    return folder


def body(model, prompt):
    return {"model": model, "prompt": prompt, "max_tokens": 8, "seed": 7, "logprobs": 0, "ignore_eos": True}


def planned_bytes(server):
    plans = Counter()
    for family in text_string_to_metric_families(server.http.get("/metrics").text):
        for sample in family.samples:
            if sample.name == "samebit_memory_plan_bytes" and sample.labels["part"] != "runtime":
                plans[sample.labels["model"]] += int(sample.value)
    return plans


def with_room(folder, flags, device):
    """The right replies, and a budget that holds any two models and not all three."""
    with serving_many("--models-dir", folder, *SIZES, *flags, device=device) as server:
        names = list(server.cards())
        assert len(names) == 3, f"the folder has {len(names)} models, not 3"
        expected = {
            (name, prompt): scores_of([server.post(COMPLETIONS, **body(name, prompt))])
            for name in names
            for prompt in PROMPTS
        }
        least, *others = sorted(planned_bytes(server).values())
    assert len({tuple(expected[name, PROMPTS[0]]) for name in names}) == 3
    return names, expected, int((sum(others) + least / 2) / (1 - RESERVE))


class Soak:
    def __init__(self, server, names, expected, budget, kills):
        self.server, self.names, self.expected, self.budget, self.kills = (
            server,
            names,
            expected,
            budget,
            kills,
        )
        self.counts = Counter()
        self.engines = set()
        self.done = threading.Event()

    def client(self, seed):
        rng = random.Random(seed)
        try:
            while not self.done.is_set():
                self.act(rng, rng.choice(self.names), rng.choice(PROMPTS))
        finally:
            self.done.set()

    def act(self, rng, name, prompt):
        action = rng.choices(("plain", "stream", "hang up", "unload", "load"), (8, 8, 2, 1, 1))[0]
        if action == "plain":
            assert (
                scores_of([self.server.post(COMPLETIONS, **body(name, prompt))])
                == self.expected[name, prompt]
            )
        elif action == "stream":
            with streaming(self.server, **body(name, prompt)) as chunks:
                assert scores_of(chunks) == self.expected[name, prompt]
        elif action == "hang up":
            with streaming(self.server, **body(name, prompt)):
                pass
        else:
            assert self.server.http.post(f"/models/{action}", json={"model": name}).status_code in (200, 400)
        self.counts[action] += 1

    def watch(self, seconds, evictions):
        began, rng = time.monotonic(), random.Random(0)
        while not self.done.wait(0.25):
            assert self.server.health() == "ok"
            assert sum(planned_bytes(self.server).values()) <= self.budget
            self.engines.update(self.server.engines())
            self.counts["evictions"] = int(
                self.server.metric("samebit_model_unloads_total", reason="evicted")
            )
            if self.kills and rng.random() < 0.01:
                self.kill_an_engine()
            if time.monotonic() - began >= seconds and self.counts["evictions"] >= evictions:
                return

    def kill_an_engine(self):
        """One that is serving: the death of one that is still loading rightly fails its requests."""
        for name in self.server.running():
            with suppress(AssertionError, psutil.Error):
                started = self.server.metric("samebit_engine_process_start_time_seconds", model=name)
                for engine in self.server.engines():
                    if abs(engine.create_time() - started) < 0.005 and name in self.server.running():
                        engine.kill()
                        self.counts["kills"] += 1
                        return


def soak(folder, seconds=0, evictions=1, clients=4, flags=(), device="cpu", kills=False):
    names, expected, budget = with_room(folder, flags, device)
    with serving_many(
        "--models-dir", folder, "--device-memory", budget, *SIZES, *flags, device=device
    ) as server:
        front, run = psutil.Process(server.process.pid), Soak(server, names, expected, budget, kills)
        files, resident = front.num_fds(), front.memory_info().rss
        with ThreadPoolExecutor(clients) as pool:
            running = [pool.submit(run.client, seed) for seed in range(clients)]
            try:
                run.watch(seconds, evictions)
            finally:
                run.done.set()
            for client in running:
                client.result()
        server.unload_all()
        assert server.engines() == []
        wait_until(lambda: not server.open_models(), "the models to be forgotten")
        wait_until(lambda: front.num_fds() <= files + clients + OTHER_FILES, "the files to be closed")
        assert server.metric("samebit_model_load_failures_total") == 0
        assert server.metric("samebit_requests_total", finish="error") == 0
        assert "Traceback" not in server.log
        run.counts["front end's growth, MiB"] = (front.memory_info().rss - resident) >> 20
        server.post(COMPLETIONS, **body(names[0], PROMPTS[0]))
        run.engines.update(server.engines())
    assert server.process.returncode == 0
    wait_until(lambda: all(map(is_gone, run.engines)), "the engines to exit")
    return run.counts


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--clients", type=int, default=6)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--models-dir", type=Path, help="three models (default: tiny generated ones)")
    parser.add_argument("--kills", action="store_true", help="also kill an engine about every 25 s")
    args, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.models_dir or generate_models(Path(scratch))
        counts = soak(folder, args.seconds, 1, args.clients, flags, args.device, args.kills)
    print("no request lost, no bit changed, no process left:", dict(counts))


if __name__ == "__main__":
    main()
