"""An engine process with no model, for faults and speeds that a real one cannot be asked for.

Its next token is a hash of the tokens so far and the seed, so a resumed reply is checkable. Faults are
asked for in the prompt, or through files in the folder that SCRIPT_FOLDER names.
"""

import os
import select
import socket
import sys
import time
import zlib
from pathlib import Path
from types import SimpleNamespace

import msgspec

from samebit.engine.protocol import (
    FRAME_HEADER,
    Cancel,
    Demand,
    Failed,
    Grant,
    Load,
    Output,
    Progress,
    Ready,
    Span,
    Step,
    Submit,
    Token,
    command_decoder,
    frame,
)

MODULE = "tests.serving.scripted_engine"
# A prompt that starts with one of these gets that treatment.
CRASH, HANG, LOSE_DEVICE, SLOW, SPIN = 1, 2, 3, 4, 5
FAULT_AFTER = 6  # reply tokens
CHUNK = 8
VOCABULARY = 256
LETTERS = range(ord("a"), ord("z") + 1)


def next_token(tokens, seed):
    digest = zlib.crc32(repr((tokens[-4:], len(tokens), seed)).encode())
    return Token(LETTERS[digest % len(LETTERS)], -(digest % 1024) / 256, 1.0)


def expected_reply(prompt, count, seed=0):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(next_token(tokens, seed).id)
    return tokens[len(prompt) :]


class Sequence:
    def __init__(self, submit):
        self.id, self.job = submit.id, submit.job
        self.tokens = submit.job.prompt + submit.resumed
        self.computed = 0

    @property
    def replied(self):
        return len(self.tokens) - len(self.job.prompt)

    def advance(self, rows):
        start, prompt = self.computed, self.job.prompt
        self.computed = end = min(start + CHUNK, len(self.tokens))
        output = Output(self.id, computed=max(min(end, len(prompt)) - start, 0), cached=None if start else 0)
        if self.job.record:
            output.spans = [
                Span(start, end, "prefill" if output.computed else "decode", rows, 64, "scripted")
            ]
        if self.job.prompt_logprobs:
            output.prompt_logprobs = [Token(id, -1.0, 1.0) for id in prompt[start + 1 : end + 1]]
        if end == len(self.tokens):
            if self.replied < self.job.max_tokens:
                output.tokens = [next_token(self.tokens, self.job.sampling.seed)]
                self.tokens.append(output.tokens[0].id)
            output.finish = "length" if self.replied == self.job.max_tokens else None
        return output


def receive(link):
    header = link.recv(FRAME_HEADER.size, socket.MSG_WAITALL)
    if not header:
        sys.exit(0)
    return link.recv(FRAME_HEADER.unpack(header)[0], socket.MSG_WAITALL)


def start(link):
    options = SimpleNamespace(**msgspec.msgpack.decode(receive(link)))  # its own type would import NumPy
    folder = Path(os.environ.get("SCRIPT_FOLDER", "/nonexistent"))
    if options.shares_device:  # it needs as many bytes as it has tokens of context
        size = options.context or 65536
        needs = {"weights": size, "working": 0, "runtime": 0, "least": 0, "decent": 0, "ample": 0}
        link.sendall(frame(Demand(device="cpu", free=2**30, shared_with_host=True, **needs)))
        msgspec.msgpack.decode(receive(link), type=Grant)
    link.sendall(frame(Progress("loading weights", 1, 4)))
    while (folder / "hold").exists():
        time.sleep(0.02)
    if (folder / "refuse").exists():
        link.sendall(frame(Failed((folder / "refuse").read_text())))
        sys.exit(1)
    ready = Ready(
        fingerprint="changed" if (folder / "changed").exists() else "scripted",
        device="cpu",
        description="a script",
        context=options.context or 65536,
        parallel=options.parallel or 32,
        pages=1000,
        vocab_size=VOCABULARY,
        draft="none",
        draft_max=0,
        memory={},
        plans=[],
    )
    link.sendall(frame(ready))


def misbehave(link, sequences):
    asked = {each.job.prompt[0] for each in sequences if each.replied >= FAULT_AFTER}
    if CRASH in asked:
        os._exit(70)
    if LOSE_DEVICE in asked:
        link.sendall(frame(Failed("the device was lost")))
        time.sleep(1000)  # as a process does when its driver will not let go
    while SPIN in asked:
        link.sendall(frame(Step([], Load(running=1))))
        time.sleep(0.01)
    time.sleep(1000 if HANG in asked else 0.01 if SLOW in asked else 0)


def main():
    link = socket.socket(fileno=int(sys.argv[1]))
    start(link)
    running = {}
    while True:
        outputs, command = [], None
        while select.select([link], [], [], 0 if running or command else None)[0]:
            command = command_decoder.decode(receive(link))
            if isinstance(command, Submit):
                running[command.id] = Sequence(command)
            elif isinstance(command, Cancel) and running.pop(command.id, None):
                outputs.append(Output(command.id, finish="cancelled"))
        misbehave(link, running.values())
        outputs += [sequence.advance(len(running)) for sequence in running.values()]
        for output in outputs:
            if output.finish:
                running.pop(output.id, None)
        link.sendall(frame(Step(outputs, Load(running=len(running), pages_used=len(running)))))


if __name__ == "__main__":
    try:
        main()
    except ConnectionError:
        sys.exit(0)
