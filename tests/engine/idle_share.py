"""How long a GPU waits for the host: python -m tests.engine.idle_share -m MODEL.gguf

Each case's steps run without the lookahead and with it. Then their uploads, plans and downloads are sent
again with no wait between them, which is what the device alone takes. The grammars that users bring
need a real vocabulary, which `--vocabulary` takes from another file.
"""

import argparse
import socket
import time
from contextlib import closing
from functools import partial

import numpy as np

from samebit.engine.core import Engine
from samebit.engine.files.model_file import ModelFile
from samebit.engine.options import EngineOptions
from samebit.engine.process import Channel
from samebit.engine.protocol import Cancel, ConstraintSpec, Job, Sampling, Submit
from samebit.engine.text.vocabulary import Vocabulary
from samebit.kernels.devices import open_backend
from samebit.server.chat.formats.qwen import QwenXmlFormat
from samebit.server.chat.grammar.reply import reply_grammar
from samebit.server.chat.request import OutputFormat, Tool, ToolChoice
from tests.chat.conversations import STRING, obj

STEPS, CHUNKS, STEP_ROWS = 40, 8, 512
WARM, FILTERED = Sampling(temperature=1), Sampling(temperature=1, top_k=20, top_p=0.95)
OPENING_STEPS = 50  # of a reply under a grammar, to get past its fixed text


def content(kind, source):
    return reply_grammar(OutputFormat(kind, source, ""))


def qwen_call(text):
    tools = [Tool({"name": "write", "parameters": obj(text=text)})]
    return reply_grammar(None, QwenXmlFormat(), tools, ToolChoice("required"))


def held_to(grammars):
    return {
        f"{name}{suffix}": (8, 3, {"constraint": ConstraintSpec(grammar=grammar), "sampling": sampling})
        for name, grammar in grammars.items()
        for suffix, sampling in (("", WARM), ("-filtered", FILTERED))
    }


CASES = {  # the clients, their drafts, and what else their jobs have
    "decode": (1, 0, {}),
    "mtp": (1, 3, {}),
    "8-clients": (8, 3, {}),
    "32-clients": (32, 3, {}),
    "32-undrafted": (32, 0, {}),
    "prefill": (1, 0, {"prompt": [7] * STEP_ROWS * (CHUNKS + 5)}),
    "penalties": (8, 3, {"sampling": Sampling(temperature=1, presence_penalty=1.5)}),
    **held_to({"grammar": content("regex", "( w[0-9]+){9999}")}),
}
REAL_CASES = held_to(
    {
        "schema": content("json_schema", obj(notes={"type": "array", "items": STRING, "minItems": 999})),
        "call": qwen_call(STRING),
        "counted-call": qwen_call(STRING | {"maxLength": 9999}),
        "regex": content("regex", r"[^.]{9999}"),
    }
)


class Taped:
    """A backend that keeps what it is asked, so that it can be asked again."""

    def __init__(self, backend):
        self._backend, self.tape = backend, []

    def __getattr__(self, name):
        return getattr(self._backend, name)

    def call(self, method, *arguments):
        self.tape.append((method, arguments))
        return method(*arguments)

    def write(self, buffer, data):
        self.call(self._backend.write, buffer, data)

    def fetch(self, buffer):
        return self.call(self._backend.fetch, buffer)

    def compile(self, programs):
        plans = self._backend.compile(programs)
        for plan in plans:
            plan.run = partial(self.call, plan.run)
        return plans


def step_seconds(engine, case, ahead):
    """The mean as it ran, and for the device alone."""
    (clients, depth, fields), rng = (CASES | REAL_CASES)[case], np.random.default_rng(0)
    engine.drafting = engine.drafting.fixed_at(depth, engine.loaded.limits.copy_max * bool(depth))
    for index in range(clients):
        job = {"prompt": rng.integers(300, 900, 16).tolist(), "sampling": WARM, "use_cache": False, **fields}
        engine.handle(Submit(index, Job(max_tokens=1000, **job)))
    while len(engine.admission.running) < clients:
        engine.step()
    for _ in range(OPENING_STEPS if "constraint" in fields else 0):
        engine.step()
    ours, theirs = socket.socketpair()
    channel, steps = Channel(ours.detach()), CHUNKS if "prompt" in fields else STEPS
    quiet, report, ends = channel.is_quiet if ahead else None, engine.step(), []

    def send():
        channel.send(report)
        theirs.recv(2**20)

    for _ in range(steps + 1):
        if len(ends) == 1:
            engine.backend.tape.clear()
        report = engine.step(send, quiet)
        ends.append(time.perf_counter())
    assert len(engine.admission.running) == clients, "a reply ended too soon"
    tape, results = engine.backend.tape.copy(), engine.launcher.buffers.results
    for index in range(clients):
        engine.handle(Cancel(index))
    engine.step()
    engine.backend.fetch(results)()
    began = time.perf_counter()
    for method, arguments in tape:
        method(*arguments)
    engine.backend.fetch(results)()
    alone = (time.perf_counter() - began) / steps
    engine.cache.drop_idle()  # the states in it are now wrong
    theirs.close()
    return np.diff(ends).mean(), alone


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", "--model", required=True, help="a file with an MTP head")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--vocabulary", metavar="FILE", help="a GGUF file whose tokens the grammars see")
    parser.add_argument("--cases", nargs="*", choices=CASES | REAL_CASES)
    args = parser.parse_args()
    sizes = {"context": 8192, "batch_tokens": STEP_ROWS, "checkpoints": 4, "draft_max": 3}
    options = EngineOptions(model=args.model, device=args.device, draft="mtp", **sizes)
    with closing(Engine.start(options, Taped(open_backend(args.device)))) as engine:
        if args.vocabulary:
            engine._constraints.vocabulary = Vocabulary(ModelFile(args.vocabulary))
        print("ms a step, and the device's idle share: without the lookahead; with it; the device alone")
        for case in args.cases or (REAL_CASES if args.vocabulary else CASES):
            (without, _), (ahead, alone) = (step_seconds(engine, case, ahead) for ahead in (False, True))
            shares = [f"{each * 1e3:.3f} ({1 - alone / each:.1%})" for each in (without, ahead)]
            print(f"{case}: {'; '.join(shares)}; {alone * 1e3:.3f}", flush=True)


if __name__ == "__main__":
    main()
