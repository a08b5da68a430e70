"""Compares a server's CPU seconds for generating a reply with those for replaying its record.

python -m tests.terminal.replay_speed [MODEL]
"""

import statistics
import sys

import psutil

from tests.conftest import SMOLLM
from tests.serving.servers import serving

TOKENS, REPEATS = 1024, 3
STORY = {"messages": [{"role": "user", "content": "Write a long story about a lighthouse."}]}
CASES = {
    "temperature 0.8": {"temperature": 0.8},
    "top-k, top-p and penalties": {"top_k": 40, "top_p": 0.95, "presence_penalty": 1, "repeat_penalty": 1.1},
}


def main(model=SMOLLM):
    with serving(model, "--precise", "-c", 2048, "--cache-tokens", 8192) as server:
        processes = psutil.Process(server.process.pid), server.engine

        def timed(path, body):
            before = sum(sum(process.cpu_times()[:2]) for process in processes)
            answer = server.post(path, **body)
            return answer, sum(sum(process.cpu_times()[:2]) for process in processes) - before

        for name, sampling in CASES.items():
            pairs = []
            for seed in range(REPEATS):
                request = STORY | sampling | {"max_tokens": TOKENS, "ignore_eos": True, "seed": seed}
                reply, generating = timed("/v1/chat/completions", request)
                verdict, replaying = timed("/v1/replay", server.http.get(f"/v1/plans/{reply['id']}").json())
                assert verdict["agrees"] and verdict["tokens"] == TOKENS, verdict
                pairs.append((generating, replaying))
            made, replayed = map(statistics.median, zip(*pairs, strict=True))
            print(f"{name}: generated in {made:.2f}, replayed in {replayed:.2f}: {made / replayed:.1f} times")


if __name__ == "__main__":
    main(*sys.argv[1:])
