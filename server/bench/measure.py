"""Runs one case once against a server that is up."""

from __future__ import annotations

import base64
import io
import random
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np

from ...kernels.errors import SamebitError
from .cases import Case
from .client import Body, Client, TimedReply
from .conversations import conversations

Figures = dict[str, float]

COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
PROMPT_TOKENS = range(300, 40_000)  # past the bytes, and short of the special tokens
FOLLOW_UP_WORDS = 24
SQUARE_PIXELS = 4
PERCENTILES = (50, 90, 99)
WORDS = (
    "river",
    "stone",
    "seven",
    "light",
    "under",
    "market",
    "winter",
    "paper",
    "and",
    "the",
    "of",
    "small",
)
SCHEMA = {
    "type": "object",
    "properties": {
        "title": {"type": "string"},
        "steps": {"type": "array", "items": {"type": "string"}, "minItems": 64},
    },
    "required": ["title", "steps"],
    "additionalProperties": False,
}


@dataclass(frozen=True)
class Trial:
    """Equal seeds give equal requests, so two servers can be given the same work."""

    client: Client
    case: Case
    vocab_size: int
    rng: random.Random

    def run(self) -> Figures:
        if self.case.figure == "schema":
            return self._schema()
        if self.case.figure == "follow_up_ms":
            return self._follow_up()
        if self.case.image:
            return self._image()
        if self.case.is_agents:
            return self._agents()
        figures = speeds(self.complete(self.case.clients, self.case.prompt, self.case.output))
        return _with_decode(figures) if self.case.figure == "decode" else figures

    def complete(self, clients: int, prompt: int, output: int) -> list[TimedReply]:
        tokens = PROMPT_TOKENS if self.vocab_size >= PROMPT_TOKENS.stop else range(self.vocab_size)
        bodies = [self._body(output, prompt=self.rng.choices(tokens, k=prompt)) for _ in range(clients)]
        replies = self.client.stream(COMPLETIONS, *bodies)
        _require_length(replies, output)
        if any(reply.cached for reply in replies):
            raise SamebitError("the server used its cache, so this is no measure of prefill")
        return replies

    def _body(self, output: int, **fields: object) -> Body:
        sampling = {"temperature": self.case.temperature, "seed": self.rng.randrange(1 << 31)}
        if self.case.temperature:  # servers differ in the cuts that they make by default
            sampling |= {"top_k": 20, "top_p": 0.95, "min_p": 0}
        return {"max_tokens": output, "ignore_eos": True, "cache_prompt": False} | sampling | fields

    def chat(self, turns: Sequence[str | list[Body]], **fields: object) -> TimedReply:
        messages = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(turns)]
        body = self._body(
            self.case.output, messages=messages, chat_template_kwargs={"enable_thinking": False}
        )
        return self.client.stream(CHAT, body | fields)[0]

    def _text(self, tokens: int) -> str:
        """Words that come to about this many tokens."""
        text = " ".join(self.rng.choices(WORDS, k=tokens))
        counted = len(self.client.post("/tokenize", {"content": text})["tokens"])
        return text[: len(text) * tokens // counted]

    def _schema(self) -> Figures:
        question = [self._text(self.case.prompt)]
        form = {"type": "json_schema", "json_schema": {"name": "plan", "schema": SCHEMA}}
        free = _with_decode(speeds([self.chat(question)]))
        bound = _with_decode(speeds([self.chat(question, response_format=form, ignore_eos=False)]))
        return bound | {"schema": bound["decode"], "free": free["decode"]}

    def _follow_up(self) -> Figures:
        turns = [self._text(self.case.prompt)]
        turns += [
            self.chat(turns, cache_prompt=True).text,
            " ".join(self.rng.choices(WORDS, k=FOLLOW_UP_WORDS)),
        ]
        follow_up = self.chat(turns, cache_prompt=True)
        if not follow_up.cached:
            raise SamebitError("the follow-up missed the cache")
        new_tokens = follow_up.prompt_tokens - follow_up.cached
        (alone,) = self.complete(1, new_tokens, self.case.output)
        return {
            "follow_up_ms": 1000 * (follow_up.first - follow_up.sent),
            "alone_ms": 1000 * (alone.first - alone.sent),
            "new_tokens": new_tokens,
        }

    def _image(self) -> Figures:
        """The image is new each time, so no server has kept its pixels or its vectors."""
        image = {"type": "image_url", "image_url": {"url": _picture(self.case.image, self.rng)}}
        reply = self.chat([[image, {"type": "text", "text": self._text(self.case.prompt)}]])
        if reply.cached:
            raise SamebitError("the server used its cache, so this is no measure of an image")
        return {"image_ms": 1000 * (reply.first - reply.sent), "prompt_tokens": reply.prompt_tokens}

    def _agents(self) -> Figures:
        """First turns are timed apart: only they gain from sharing a prompt among clients."""
        scripts = [
            [self._body(self.case.output, cache_prompt=True, id_slot=slot, **request) for request in script]
            for slot, script in enumerate(conversations(self.client, self.case, self._text, self.rng))
        ]
        openings = self.client.stream(CHAT, *(script[0] for script in scripts))
        later = self.client.stream_scripts(CHAT, [script[1:] for script in scripts])
        _require_length(openings + later, self.case.output)
        return agent_figures(openings, later)


def _picture(side: int, rng: random.Random) -> str:
    """A PNG of coloured squares, about as large a file as a screenshot."""
    from PIL import Image

    squares = max(side // SQUARE_PIXELS, 1)
    image = Image.frombytes("RGB", (squares, squares), rng.randbytes(3 * squares * squares))
    image.resize((side, side), Image.Resampling.NEAREST).save(file := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def _require_length(replies: list[TimedReply], output: int) -> None:
    for reply in replies:
        if reply.tokens != output:
            raise SamebitError(f"asked for {output} tokens, and the server gave {reply.tokens}")


def agent_figures(openings: list[TimedReply], later: list[TimedReply]) -> Figures:
    replies = openings + later
    opening_ms, later_ms = (
        1000 * (max(reply.last for reply in part) - min(reply.sent for reply in part))
        for part in (openings, later)
    )
    prompt_tokens = sum(reply.prompt_tokens for reply in replies)
    figures = {
        "agents_ms": opening_ms + later_ms,
        "opening_ms": opening_ms,
        "later_ms": later_ms,
        "prompt_tokens": prompt_tokens,
        "output_tokens": sum(reply.tokens for reply in replies),
        "cached": sum(reply.cached for reply in replies) / prompt_tokens,
    }
    waits = {
        "first_token": [reply.first - reply.sent for reply in replies],
        "inter_token": [gap for reply in replies for gap in reply.gaps],
    }
    for name, seconds in waits.items():
        if seconds:
            figures[f"{name}_mean_ms"] = 1000 * fmean(seconds)
            figures |= {f"{name}_p{p}_ms": 1000 * float(np.percentile(seconds, p)) for p in PERCENTILES}
    return figures | _acceptance(replies)


def _acceptance(replies: list[TimedReply]) -> Figures:
    drafted = sum(reply.drafted for reply in replies)
    return {"accepted": sum(reply.accepted for reply in replies) / drafted} if drafted else {}


def speeds(replies: list[TimedReply]) -> Figures:
    """`prefill` and `total` are for all clients together; `decode` and `steps` are one client's."""
    start = min(reply.sent for reply in replies)
    figures = {
        "prefill": sum(reply.prompt_tokens for reply in replies) / (max(r.first for r in replies) - start),
        "total": sum(reply.tokens for reply in replies) / (max(r.last for r in replies) - start),
    }
    if timed := [reply for reply in replies if reply.last > reply.first]:
        figures["decode"] = median((r.tokens - 1) / (r.last - r.first) for r in timed)
        figures["steps"] = median((r.tokens - 1 - r.accepted) / (r.last - r.first) for r in timed)
    return figures | _acceptance(replies)


def _with_decode(figures: Figures) -> Figures:
    if "decode" not in figures:
        raise SamebitError("the whole reply came at once, so its decoding cannot be timed")
    return figures


def medians(samples: list[Figures]) -> Figures:
    names = dict.fromkeys(name for sample in samples for name in sample)
    return {name: median(sample[name] for sample in samples if name in sample) for name in names}
