"""Times speculation with no server: python -m tests.engine.draft_speed {copies,rows} -m MODEL"""

import argparse
import statistics
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from samebit.engine.core import Engine
from samebit.engine.files.locate import locate_model
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Job, Output, Sampling, Submit
from samebit.engine.step.sequence import Proposal
from samebit.engine.text.tokenizer import Tokenizer
from samebit.engine.verify.probes import merge

ROWS = (1, 2, 4, 8, 16, 24, 32)
STEPS = 9
FILE = "".join((Path(__file__).parents[2] / "engine/files/writer.py").read_text().splitlines(True)[:60])
OLD_NAME, NEW_NAME = "header", "metadata"
TASKS = {  # what is asked, and the reply. A small model skips the renaming, so it is held to that.
    "a file with one name changed": (
        f"```python\n{FILE}```\n\nRepeat this whole file, with `{OLD_NAME}` renamed to `{NEW_NAME}`.",
        f"```python\n{FILE.replace(OLD_NAME, NEW_NAME)}```",
    ),
    "prose": ("Write a long story about a lighthouse keeper who finds a message in a bottle.", None),
}


class Held:
    """A constraint that allows just these tokens. Under a grammar of their text, a model spells it oddly."""

    def __init__(self, tokens, vocabulary):
        self._tokens, self._words = list(tokens), -(-vocabulary // 32)

    def walk(self, drafts):
        tokens = self._tokens[: len(drafts) + 1]
        masks = np.zeros((len(tokens), self._words), np.uint32)
        for mask, token in zip(masks, tokens, strict=True):
            mask[token // 32] = 1 << token % 32
        yield from ()  # it needs no matcher
        return list(masks)

    def accept(self, token):
        assert token == self._tokens.pop(0)


def decode(engine, job, held=None):
    """The reply, and the seconds of each step after its first token."""
    engine.handle(Submit(0, job))
    engine.admission.waiting[0].constraint = held
    total, seconds = Output(0), []
    while engine.busy:
        began, decoding = time.perf_counter(), bool(total.tokens)
        merge(total, engine.step().outputs)
        seconds += [time.perf_counter() - began] * decoding
    return total, seconds


def copies(options, repeats):
    """For a ChatML model. Each run has a new engine, which has learnt nothing."""
    for task, (question, answer) in TASKS.items():
        speeds, replies = {"none": [], "auto": []}, {}
        for draft in list(speeds) * repeats:
            with closing(Engine.start(replace(options, draft=draft))) as engine:
                tokenizer = Tokenizer(engine.loaded.model.file)
                chat = f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
                tokens = tokenizer.encode(answer or "", False)
                held, length = Held(tokens, engine.ready.vocab_size) if tokens else None, len(tokens) or 300
                job = Job(prompt=tokenizer.encode(chat, True), max_tokens=length)
                replies[draft], seconds = decode(engine, job, held)
            assert replies[draft].finish == "length", replies[draft].error
            speeds[draft].append(round((length - 1) / sum(seconds), 1))
        assert replies["auto"].tokens == replies["none"].tokens
        ratio = statistics.median(speeds["auto"]) / statistics.median(speeds["none"])
        drafts = f"{replies['auto'].accepted} of {replies['auto'].drafted} drafts accepted"
        print(f"{task}, {length} tokens: tok/s {speeds}, {ratio:.2f}x, {drafts}", flush=True)


def rows(options, _):
    """Drafts are all accepted, and are sampled tokens, so that they spread over a model's experts."""
    job = Job(
        prompt=list(range(1000, 1512)), max_tokens=STEPS * ROWS[-1] + 2, sampling=Sampling(temperature=9)
    )
    with closing(Engine.start(options)) as engine:
        engine.drafting = engine.drafting.fixed_at(0)
        tokens, times = job.prompt + [token.id for token in decode(engine, job)[0].tokens], {}
        for count in ROWS:

            def propose(decoders, room, count=count):
                known = len(decoders[0].tokens)
                return [Proposal(count - 1, tuple(tokens[known : known + count - 1]), "copy")]

            engine.drafting.propose = propose
            reply, seconds = decode(engine, replace(job, max_tokens=STEPS * count + 1))
            assert reply.accepted == STEPS * (count - 1)
            times[count] = statistics.median(seconds)
            print(f"{count} rows: {times[count] * 1000:.2f} ms, {times[count] / times[1]:.2f}x", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=("copies", "rows"))
    parser.add_argument("-m", "--model", required=True)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    chosen = EngineOptions(model=str(locate_model(args.model)), device=args.device, context=2048, parallel=1)
    {"copies": copies, "rows": rows}[args.case](chosen, args.repeats)
