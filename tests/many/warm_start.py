"""The CPU time of a warm start, in all of a server's processes: `python -m tests.many.warm_start`.

It counts from the launch to the first token of a chat, so work that is put off counts too. Flags that are not
this program's go to the server.
"""

import argparse
import statistics
import time

import httpx
import psutil

from samebit.engine.files.locate import locate_model
from tests.conftest import SMOLLM
from tests.serving.servers import SAMEBIT, Server


def cpu_seconds(process):
    """With those of the children that it has waited for, such as a compiler."""
    return sum(process.cpu_times()[:4])


def is_healthy(server):
    assert server.process.poll() is None, server.log
    try:
        return server.http.get("/health").is_success
    except httpx.TransportError:
        return False


def one_start(command):
    began = time.monotonic()
    with Server(command) as server:
        while not is_healthy(server):
            time.sleep(0.1)  # as Lemonade polls
        server.post("/v1/chat/completions", messages=[{"role": "user", "content": "Hi"}], max_tokens=1)
        front = psutil.Process(server.process.pid)
        rest = sum(map(cpu_seconds, front.children(recursive=True)))
        return cpu_seconds(front) + rest, cpu_seconds(front), rest, time.monotonic() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("-m", "--model", default=SMOLLM)
    parser.add_argument("--starts", type=int, default=5)
    parser.add_argument("--llama-server", metavar="PATH", help="time this program in place of samebit")
    args, flags = parser.parse_known_args()
    program = [args.llama_server] if args.llama_server else [SAMEBIT, "serve", "--device", "cpu"]
    command = [*program, "-m", locate_model(args.model), *flags]
    one_start(command)  # fills the caches
    medians = map(statistics.median, zip(*(one_start(command) for _ in range(args.starts)), strict=True))
    line = "{:.2f} CPU-seconds: {:.2f} in the front end, {:.2f} in the engine; {:.2f} s by the clock"
    print(line.format(*medians))


if __name__ == "__main__":
    main()
