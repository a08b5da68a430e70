"""A request's options, the server's defaults and the model's limits, put together as the engine's jobs."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec

from ...engine.protocol import ConstraintSpec, Job, ReplyTokens, Sampling
from ...engine.text.reply import end_tokens
from .errors import RequestError
from .parsing.decoder import Decoder, Echo
from .parsing.reply import ParserConfig
from .request import Options

if TYPE_CHECKING:
    from ..serving.service import Service

COLDEST = 1e-5  # a lower temperature would overflow the scaled logits


@dataclass(frozen=True)
class Work:
    """A request's sequences, in the order of its choices."""

    jobs: list[Job]
    decoders: list[Decoder]
    choices: int  # for each prompt
    stop_strings: Sequence[str] = ()  # decoders apply this and the next; they are here for the record
    stop_indent: int = 0


def new_job(
    service: Service,
    prompt: list[int],
    options: Options,
    reply_tokens: ReplyTokens,
    constraint: ConstraintSpec | None,
    max_tokens: int | None,
) -> Job:
    room = service.ready.context - len(prompt)
    wanted = options.max_tokens if options.max_tokens is not None else max_tokens
    return Job(
        prompt=prompt,
        max_tokens=room if wanted is None else min(wanted, room),
        stop_tokens=() if options.ignore_eos else end_tokens(service.tokenizer, reply_tokens),
        reply_tokens=reply_tokens,
        top_logprobs=options.top_logprobs or 0,
        constraint=constraint,
        use_cache=options.use_cache,
        record=options.record,
        priority=options.priority,
    )


def new_work(
    service: Service, prompts: list[tuple[Job, Echo | None]], options: Options, config: ParserConfig
) -> Work:
    sampling = _sampling(service, options)
    work = Work([], [], options.choices, options.stop)
    logprobs = options.top_logprobs is not None
    for job, echo in prompts:
        for choice in range(options.choices):
            seeded = msgspec.structs.replace(sampling, seed=(sampling.seed + choice) % 2**64)
            work.jobs.append(msgspec.structs.replace(job, sampling=seeded))
            work.decoders.append(Decoder(service.tokenizer, job, config, options.stop, logprobs, echo))
    return work


def _sampling(service: Service, options: Options) -> Sampling:
    settings = service.settings
    sampling = msgspec.structs.replace(settings.sampling, **options.sampling)
    check_tokens(service, [token for token, _ in sampling.logit_bias], "logit_bias")
    if sampling.temperature < COLDEST or sampling.top_p == 0:
        # With no seed drawn, equal greedy requests have equal records.
        return msgspec.structs.replace(sampling, temperature=0.0, seed=0)
    seed = settings.seed if options.seed is None else options.seed
    return msgspec.structs.replace(sampling, seed=secrets.randbits(63) if seed is None else seed % 2**64)


def check_tokens(service: Service, tokens: Sequence[int], param: str) -> None:
    size = service.ready.vocab_size
    for token in (min(tokens, default=0), max(tokens, default=0)):
        if not 0 <= token < size:
            raise RequestError(f"token {token} is outside the vocabulary, 0 to {size - 1}", param)
