"""Turns a record into jobs that carry its replies. Anyone may have written it, so all of it is checked."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ...engine.protocol import Job, PromptImage, Ready, ReplyTokens
from ..chat import limits
from ..chat.formats.registry import FORMATS
from ..chat.formats.tokens import reply_tokens
from ..chat.grammar.trial import grammar_fault
from ..serving.records.record import Record
from .errors import CannotJudge

if TYPE_CHECKING:
    from ...engine.text.vocabulary import Vocabulary
    from ...engine.vision.projector import Projector

INT32_MAX = 2**31 - 1
MOST_BIAS = 100
MOST_STOPS = 1024
# The widest that a request or a flag allows.
SAMPLING_RANGES = {
    "temperature": (0, 1000),
    "top_k": (0, INT32_MAX),
    "top_p": (0, 1),
    "min_p": (0, 1),
    "presence_penalty": (-100, 100),
    "frequency_penalty": (-100, 100),
    "repeat_penalty": (0.01, 100),
    "repeat_last_n": (-1, INT32_MAX),
    "seed": (0, 2**64 - 1),
}


def replay_jobs(
    record: Record,
    ready: Ready,
    vocabulary: Vocabulary,
    any_fingerprint: bool,
    projector: Projector | None = None,
    image_files: Sequence[str] = (),
) -> dict[int, Job]:
    """By choice, for those that have tokens. This may take seconds, for a large grammar."""
    choices = record.choices
    if len(choices) > limits.SEQUENCES or any(choice.other_choices for choice in choices[1:]):
        raise CannotJudge(f"the record is damaged: it may have one list of up to {limits.SEQUENCES} choices")
    if any(choice.fingerprint != record.fingerprint for choice in choices):
        raise CannotJudge("the record is damaged: its choices have different fingerprints")
    if record.fingerprint != ready.fingerprint and not any_fingerprint:
        raise CannotJudge(f"{other_fingerprint(record, ready.fingerprint)}; --any-fingerprint tries even so")
    for index, choice in enumerate(choices):
        _check_fit(choice, ready)
        if fault := next(_faults(choice, ready, vocabulary), None):
            raise CannotJudge(f"the record is damaged: {fault}" + f" (choice {index})" * (len(choices) > 1))
    images: tuple[PromptImage, ...] = ()
    if any(choice.images for choice in choices):
        from .images import recorded_images  # it imports Pillow

        images = recorded_images(record, image_files, projector, ready)
    jobs = {index: _job(choice, images) for index, choice in enumerate(choices) if choice.output_ids}
    if not jobs:
        raise CannotJudge("the record holds no reply tokens, so there is nothing to check")
    return jobs


def other_fingerprint(record: Record, ours: str) -> str:
    return (
        f"the record's fingerprint is {record.fingerprint[:40]!r}, and this model's is {ours!r}, so the "
        "weights, the cache types (-ctk, -ctv), the arithmetic or the kind of device differ"
    )


def _job(choice: Record, images: tuple[PromptImage, ...]) -> Job:
    return Job(
        prompt=choice.prompt_ids,
        max_tokens=max(choice.max_tokens, 1),
        sampling=choice.sampling,
        stop_tokens=tuple(choice.stop_tokens),
        reply_tokens=choice.reply_tokens,
        constraint=choice.constraint,
        thought=choice.thought,
        use_cache=False,
        claimed=choice.output_ids,
        images=images,
    )


def _check_fit(choice: Record, ready: Ready) -> None:
    if (length := len(choice.prompt_ids) + len(choice.output_ids)) > ready.context:
        raise CannotJudge(f"the record has {length} tokens, and the context is {ready.context} (see -c)")
    if ready.self_check.status == "failed":
        raise CannotJudge("this device failed its start-up check, so its prefill proves nothing")


def _faults(choice: Record, ready: Ready, vocabulary: Vocabulary) -> Iterator[str]:
    """What no request could have put in a record."""
    sampling = choice.sampling
    if not choice.prompt_ids:
        yield "prompt_ids is empty"
    if not 0 <= choice.max_tokens <= INT32_MAX:
        yield "max_tokens is out of range"
    for name, (least, most) in SAMPLING_RANGES.items():
        if not least <= getattr(sampling, name) <= most:
            yield f"sampling.{name} is out of range"
    if any(abs(bias) > MOST_BIAS for _, bias in sampling.logit_bias):
        yield "sampling.logit_bias is out of range"
    lists = {name: getattr(choice, name) for name in ("prompt_ids", "output_ids", "stop_tokens")}
    for name, tokens in (lists | {"sampling.logit_bias": [pair[0] for pair in sampling.logit_bias]}).items():
        if tokens and not 0 <= min(tokens) <= max(tokens) < ready.vocab_size:
            yield f"{name} has a token outside the vocabulary, 0 to {ready.vocab_size - 1}"
    if max(len(choice.stop_tokens), len(choice.stop_strings or ())) > MOST_STOPS:
        yield f"it has more than {MOST_STOPS} stop tokens or stop strings"
    if choice.reply_tokens not in (ReplyTokens(), *(reply_tokens(each, vocabulary) for each in FORMATS)):
        yield "reply_tokens are those of no reply format"
    yield from _faults_of_constraints(choice)


def _faults_of_constraints(choice: Record) -> Iterator[str]:
    marks = [each.think for each in FORMATS if each.think]
    endings = [(mark.end, mark.gap) for mark in marks]
    if choice.thought and (choice.thought.end, choice.thought.gap) not in endings:
        yield "thought has the marks of no reply format"
    if spec := choice.constraint:
        known_end = spec.thinking_end is None or (spec.thinking_end, spec.thinking_gap) in endings
        if not known_end or spec.thinking_start not in (None, *(mark.opening for mark in marks)):
            yield "constraint has the marks of no reply format"
        if not 0 <= (spec.thinking_budget or 0) < 2**63:
            yield "constraint.thinking_budget is out of range"
        if len(spec.grammar or "") > 4 * limits.GRAMMAR_BYTES:  # escaping makes it longer than its sources
            yield "constraint.grammar is too large"
        if spec.grammar is not None and (fault := grammar_fault(spec.grammar)):
            yield f"constraint.grammar cannot be compiled: {fault}"
