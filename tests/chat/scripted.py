"""The real front end, with a scripted token source where the engine would be."""

import asyncio
import collections
import functools

import msgspec
import numpy as np

from samebit.engine.files.model_file import ModelFile
from samebit.engine.protocol import Cancel, Load, Output, Ready, Step, Submit, Token
from samebit.engine.sampling.constraint import Constraints
from samebit.engine.sampling.token_table import allows
from samebit.engine.text.tokenizer import Tokenizer
from samebit.server.api.openai.chat_request import ChatBody, chat_request
from samebit.server.api.wire import convert
from samebit.server.chat.model import ChatModel
from samebit.server.serving.metrics import Metrics
from samebit.server.serving.scheduler import Scheduler
from samebit.server.serving.service import Service
from samebit.server.settings import Settings


@functools.cache
def opened(path):
    file = ModelFile(path)
    tokenizer = Tokenizer(file)
    return file, tokenizer, Constraints(file, tokenizer.vocab_size)


def tokens_of(mask, size):
    return np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little")[:size]).tolist()


class Script:
    """Each job says the next of `replies` and stops, or fails if its constraint forbids that.

    A reply is text, in which control tokens count, or token ids, or a list of Outputs to give as they are.
    """

    def __init__(self, path, context=8192, **settings):
        file, self.tokenizer, self.constraints = opened(path)
        self.reset()
        self.metrics = Metrics()
        settings = Settings(alias="scripted", **settings)
        self.service = Service(settings, file, self.tokenizer, Scheduler(settings, self.metrics))
        ready = Ready(
            fingerprint="fp_scripted",
            device="cpu",
            description="a script",
            context=context,
            parallel=32,
            pages=1,
            vocab_size=self.tokenizer.vocab_size,
            draft="none",
            draft_max=0,
            memory={},
            plans=[],
        )
        self.service.scheduler.engine_started(ready, self._handle)

    def reset(self):
        self.replies = collections.deque()
        self.jobs, self.cancelled = [], []
        self.tokens_a_step, self.delay = 1, 0.0
        self.obedient = True  # whether a reply is checked against its constraint

    @functools.cached_property
    def model(self):
        return ChatModel(self.service)

    def work(self, **body):
        return self.model.chat(chat_request(convert(body, ChatBody, ""))[0])

    def job(self, **body):
        return self.work(**body).jobs[0]

    def text(self, tokens):
        return b"".join(map(self.tokenizer.token_bytes, tokens)).decode(errors="replace")

    def prompt(self, **body):
        return self.text(self.job(**body).prompt)

    def events(self, work, text):
        """What the first choice's decoder makes of a reply that says this, and stops."""
        tokens = [Token(token, 0.0, 0.0) for token in self.tokenizer.encode(text, special=True)]
        return work.decoders[0].read(Output(0, tokens, finish="stop"))

    def permits(self, job, text):
        """Whether a job's constraint lets the model write this text, and then stop."""
        if job.constraint is None:
            return True
        constraint = self.constraints.start(job.constraint, job.stop_tokens, job.reply_tokens)
        for token in [*self.tokenizer.encode(text, special=True), self.tokenizer.eos]:
            if not allows(constraint.masks(())[0], token):
                return False
            constraint.accept(token)
        return True

    def _handle(self, command):
        if isinstance(command, Cancel):
            self.cancelled.append(command.id)
        elif isinstance(command, Submit):
            self.jobs.append(command.job)
            outputs = self._outputs(command.job, self.replies.popleft() if self.replies else "Hello.")
            asyncio.get_running_loop().call_later(
                self.delay, self._step, command.id, collections.deque(outputs)
            )

    def _outputs(self, job, reply):
        if reply and isinstance(reply[0], Output):
            return reply
        if isinstance(reply, str):
            if self.obedient and not self.permits(job, reply):
                return [Output(0, finish="error", error=f"the constraint forbids {reply!r}")]
            reply = [*self.tokenizer.encode(reply, special=True), self.tokenizer.eos]
        tokens = [self._scored(token, job) for token in reply[: job.max_tokens]]
        steps = [tokens[at : at + self.tokens_a_step] for at in range(0, len(tokens), self.tokens_a_step)]
        outputs = [Output(0, cached=min(3, len(job.prompt) - 1)), *(Output(0, step) for step in steps)]
        if job.prompt_logprobs:
            outputs[0].prompt_logprobs = [self._scored(token, job) for token in job.prompt[1:]]
        outputs[-1].finish = "stop" if tokens and tokens[-1].id in job.stop_tokens else "length"
        return outputs

    def _scored(self, token, job):
        return Token(token, -0.5, 1.0, [(token + rank, -0.5 - rank) for rank in range(job.top_logprobs)])

    def _step(self, job_id, outputs):
        output = msgspec.structs.replace(outputs.popleft(), id=job_id)
        self.service.scheduler.on_step(Step([output], Load()))
        if outputs and job_id not in self.cancelled:
            asyncio.get_running_loop().call_soon(self._step, job_id, outputs)
