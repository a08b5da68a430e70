"""Mixed clients, disconnects, bad requests and engine kills for ten minutes: `python -m tests.serving.soak`.

Among the clients are large batches, many choices, long shared prompts and heavy grammars, at any priority.
It fails if an accepted request is lost, a seeded reply changes, or pages, memory or descriptors leak.
"""

import argparse
import asyncio
import json
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from samebit.engine.files.synthetic import write_model
from tests.serving.servers import PATIENCE, serving, wait_until
from tests.serving.streams import COMPLETIONS

CHAT = "/v1/chat/completions"
WORDS = ["harbour", "gull", "stone", "pier", "dawn", "boat", "rope", "tide", "salt", "語", "🦊"]
BAD_BODIES = [b'{"messages": [', b"[" * 100_000, b'{"messages": []}', b'{"messages": "hi", "top_p": 7}']
OVERLONG = json.dumps({"messages": [{"role": "user", "content": "word " * 50_000}]})
VAST_IDS = json.dumps({"prompt": [1] * 300_000})
PRIORITIES = [-1, 0, 0, 0, 0, 1]
PENALTIES = [{"presence_penalty": 1}, {"frequency_penalty": 0.5, "repeat_penalty": 1.2, "repeat_last_n": -1}]
HEAVY_SHARE = 0.1  # of the requests
MEMORY_SLACK = 32 << 20
DESCRIPTOR_SLACK = 4


def make_cases(count):
    """Seeded requests that share prefixes, so that the cache is hit, filled and evicted."""
    draw = random.Random(0)
    systems = [" ".join(draw.choices(WORDS, k=length)) for length in (2, 20, 60)]
    for seed in range(count):
        system, user = draw.choice(systems), " ".join(draw.choices(WORDS, k=draw.randint(1, 30)))
        body = {"seed": seed, "max_tokens": draw.choice([1, 8, 40, 120]), "n": draw.choice([1, 1, 1, 2])}
        body |= draw.choice([{"temperature": 0}, {"temperature": 0.8, "top_k": 20}, *PENALTIES])
        if seed % 2:
            long = {"max_tokens": 300, "ignore_eos": True} if seed % 6 == 1 else {}
            yield COMPLETIONS, {**body, "prompt": f"{system} {user}", "logprobs": 1, **long}
        else:
            messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
            form = {"response_format": {"type": "json_object"}} if seed % 8 == 0 else {}
            yield CHAT, {**body, **form, "messages": messages, "logprobs": True}


def make_heavy_cases():
    """Those that could starve the rest."""
    draw = random.Random(1)
    shared = draw.choices(range(300, 900), k=1200)
    bodies = [
        {"prompt": "harbour", "n": 128, "max_tokens": 2},
        {"prompt": [[300 + number, 301] for number in range(400)], "max_tokens": 1},
        {"prompt": "gull", "json_schema": heavy_schema(0), "max_tokens": 24},
        *({"prompt": [*shared, 300 + tail], "max_tokens": 8} | PENALTIES[tail % 2] for tail in range(3)),
    ]
    for seed, body in enumerate(bodies, 1000):
        yield COMPLETIONS, {**body, "seed": seed, "logprobs": 1}


def heavy_schema(serial):
    """Too large to be tried in the front end's own process, and slow to compile."""
    return {"enum": [{"pier": serial, "boat": number} for number in range(1000)]}


def essence(chunks):
    """The texts, logprobs and endings of each choice: equal for a stream and a plain reply."""
    choices = {}
    for chunk in chunks:
        assert "error" not in chunk, chunk
        for choice in chunk["choices"]:
            seen = choices.setdefault(choice["index"], {"text": "", "thought": "", "scores": [], "end": None})
            message, logprobs = (
                choice.get("message") or choice.get("delta") or {},
                choice.get("logprobs") or {},
            )
            seen["text"] += choice.get("text") or message.get("content") or ""
            seen["thought"] += message.get("reasoning_content") or ""
            seen["scores"] += logprobs.get("token_logprobs") or []
            seen["scores"] += [entry["logprob"] for entry in logprobs.get("content") or []]
            seen["end"] = choice["finish_reason"] or seen["end"]
    return choices


class Soak:
    def __init__(self, server, args):
        self.server, self.args = server, args
        self.front = psutil.Process(server.process.pid)
        self.counts, self.faults = Counter(), []
        self.front_memory, self.engine_memory = [], []
        self.cases, self.heavy_cases = (
            [(path, body, essence([server.post(path, **body, cache_prompt=False)])) for path, body in cases]
            for cases in (make_cases(args.cases), make_heavy_cases())
        )

    def case(self, draw):
        heavy = draw.random() < HEAVY_SHARE
        self.counts["heavy"] += heavy
        path, body, expected = draw.choice(self.heavy_cases if heavy else self.cases)
        return path, {**body, "priority": draw.choice(PRIORITIES)}, expected

    async def accepted(self, http, path, body):
        """The whole response. Batches may fill the queue together, and then a client does as it is told."""
        while (response := await http.post(path, json=body)).status_code == 429:
            self.counts["queue_full"] += 1
            await asyncio.sleep(int(response.headers["retry-after"]))
        assert response.status_code == 200, response.text
        return response

    async def plain(self, http, draw):
        path, body, expected = self.case(draw)
        response = await self.accepted(http, path, body)
        assert essence([response.json()]) == expected, f"the reply for seed {body['seed']} changed"

    async def streamed(self, http, draw):
        path, body, expected = self.case(draw)
        response = await self.accepted(http, path, {**body, "stream": True})
        *events, last = [line[6:] for line in response.content.splitlines() if line.startswith(b"data: ")]
        assert last == b"[DONE]", "a stream was cut short"
        assert essence(map(json.loads, events)) == expected, f"the stream for seed {body['seed']} changed"

    async def leaving(self, http, draw):
        path, body, _ = self.case(draw)
        body = {**body, "max_tokens": 500, "ignore_eos": True, "stream": draw.random() < 0.5}
        if draw.random() < HEAVY_SHARE:
            self.counts["new_grammars"] += 1
            path, body = (
                COMPLETIONS,
                {"prompt": "a", "json_schema": heavy_schema(self.counts["new_grammars"])},
            )
        with suppress(TimeoutError):
            async with asyncio.timeout(draw.uniform(0, 2)):
                await http.post(path, json=body)

    async def bad(self, http, draw):
        path, body = draw.choice(
            [*((CHAT, body) for body in (*BAD_BODIES, OVERLONG)), (COMPLETIONS, VAST_IDS)]
        )
        response = await http.post(path, content=body)
        assert response.status_code == 400, response.text

    async def client(self, number, deadline):
        draw = random.Random(number)
        async with httpx.AsyncClient(base_url=self.server.url, timeout=PATIENCE, trust_env=False) as http:
            while time.monotonic() < deadline:
                (act,) = draw.choices([self.plain, self.streamed, self.leaving, self.bad], [3, 4, 2, 1])
                try:
                    await act(http, draw)
                    self.counts[act.__name__] += 1
                except (AssertionError, httpx.HTTPError) as fault:
                    self.faults.append(f"{act.__name__}: {fault!r}")

    async def killer(self, deadline):
        while time.monotonic() + self.args.kill_every < deadline:
            await asyncio.sleep(self.args.kill_every)
            engine = self.server.engine
            self.front_memory.append(self.front.memory_info().rss)
            self.engine_memory.append(engine.memory_info().rss)
            engine.kill()
            self.counts["kills"] += 1
            memory = f"front end {self.front_memory[-1] >> 20} MiB, engine {self.engine_memory[-1] >> 20} MiB"
            print(f"{dict(self.counts)}, {len(self.faults)} faults; {memory}", flush=True)

    async def load(self):
        # Each worker thread keeps the memory of the longest prompt that it has read: get that over with.
        async with httpx.AsyncClient(base_url=self.server.url, timeout=PATIENCE, trust_env=False) as http:
            await asyncio.gather(*(http.post(CHAT, content=OVERLONG) for _ in range(2 * self.args.clients)))
        deadline = time.monotonic() + self.args.seconds
        clients = [self.client(number, deadline) for number in range(self.args.clients)]
        await asyncio.gather(self.killer(deadline), *clients)

    def run(self):
        descriptors = self.front.num_fds()
        asyncio.run(self.load())
        server = self.server.wait_healthy()
        self.front_memory.append(self.front.memory_info().rss)
        self.engine_memory.append(server.engine.memory_info().rss)
        server.http.post("/slots/0?action=erase")
        held = [
            "requests_running",
            "requests_waiting",
            "kv_pages_used",
            "kv_pages_cached",
            "state_checkpoints",
        ]
        for name in held:
            self.expect_soon(lambda name=name: server.metric(f"samebit_{name}") == 0, f"{name} to reach 0")
        self.expect_soon(lambda: len(self.front.children()) == 1, "the grammars' compilers to end")
        self.expect_soon(
            lambda: self.front.num_fds() <= descriptors + DESCRIPTOR_SLACK, "descriptors to close"
        )
        first, last = self.front_memory[0], self.front_memory[-1]
        if last > first + MEMORY_SLACK:
            self.faults.append(f"the front end grew from {first >> 20} to {last >> 20} MiB")
        # An engine touches its pool as it fills, so its bound is the plan. A GPU's plan is not host memory.
        planned = (
            server.metric("samebit_memory_plan_bytes") if self.args.device == "cpu" else self.engine_memory[0]
        )
        if (peak := max(self.engine_memory)) > planned + MEMORY_SLACK:
            self.faults.append(f"an engine held {peak >> 20} MiB, where {int(planned) >> 20} were expected")
        if (restarts := server.metric("samebit_engine_restarts_total")) != self.counts["kills"]:
            self.faults.append(f"{restarts:g} restarts for {self.counts['kills']} kills")
        if "Traceback" in server.log:
            self.faults.append(server.log[server.log.index("Traceback") :][:2000])

    def expect_soon(self, condition, what):
        try:
            wait_until(condition, what, seconds=10)
        except AssertionError as fault:
            self.faults.append(str(fault))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="default: a tiny generated hybrid with an MTP head")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--kill-every", type=float, default=60)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--cases", type=int, default=64)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = args.model or Path(folder) / "tiny.gguf"
        if not args.model:
            write_model("tiny", model, draftable=True)
        # Few slots, pages and records, so that requests queue and are pre-empted, and records expire.
        flags = ["--precise", "--record-memory", "1M", "-c", 2048, "--parallel", 16, "--cache-tokens", 2048]
        flags += [] if args.model else ["--mtp"]
        with serving(model, *flags, device=args.device) as server:
            soak = Soak(server, args)
            soak.run()
            totals = ("generated_tokens", "cached_tokens", "draft_accepted_tokens", "preemptions")
            soak.counts.update({name: int(server.metric(f"samebit_{name}_total")) for name in totals})
    print(*soak.faults[:20], f"{'FAILED' if soak.faults else 'passed'}: {dict(soak.counts)}", sep="\n")
    return 1 if soak.faults else 0


if __name__ == "__main__":
    sys.exit(main())
