"""The options that /completion and /infill share, and their translation."""

from __future__ import annotations

from typing import Annotated, Any

from msgspec import Meta, Struct, structs

from ....engine.text.reply import end_tokens
from ...chat import limits
from ...chat.errors import RequestError
from ...chat.model import ChatModel
from ...chat.request import Options
from ..fields import MAX_BIAS, Count, first_given
from ..openai.common import CompletionFields, TokenLimit, until_the_end
from ..prompts import check_texts

RESPONSE_FIELDS = 256
RANDOM_SEED = 2**32 - 1  # -1 as llama-server reports it, and as its clients send it back
# llama-server takes any value for these, where OpenAI's routes refuse one out of range.
RANGES = {
    "temperature": (0.0, 1000.0),
    "top_k": (0, 2**31 - 1),
    "top_p": (0.0, 1.0),
    "min_p": (0.0, 1.0),
    "presence_penalty": (-100.0, 100.0),
    "frequency_penalty": (-100.0, 100.0),
}
# For each sampler: its letter and names in `samplers`, and the values that switch it off.
SAMPLERS: list[tuple[set[str], dict[str, float]]] = [
    ({"e", "penalties"}, {"repeat_penalty": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}),
    ({"k", "top_k"}, {"top_k": 0}),
    ({"p", "top_p", "nucleus"}, {"top_p": 1.0}),
    ({"m", "min_p"}, {"min_p": 0.0}),
    ({"t", "temperature", "temp"}, {"temperature": 1.0}),
]

Bias = float | bool


class Adapter(Struct):
    scale: float | None = None


class NativeFields(CompletionFields, kw_only=True):
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    logit_bias: dict[str, Bias] | list[tuple[int | str, Bias]] | None = None  # type: ignore[assignment]
    samplers: str | list[str] | None = None
    max_tokens: TokenLimit | None = None
    max_completion_tokens: TokenLimit | None = None
    n_cmpl: Annotated[int, Meta(ge=1, le=limits.CHOICES)] | None = None
    n_probs: int | None = None
    n_indent: Count | None = None
    post_sampling_probs: bool | None = None
    return_tokens: bool | None = None
    response_fields: Annotated[list[str], Meta(max_length=RESPONSE_FIELDS)] | None = None
    lora: list[Adapter] | None = None

    @property
    def limit(self) -> int:
        """As the client gave it; negative is none."""
        return int(first_given(self.n_predict, self.max_completion_tokens, self.max_tokens, -1))

    @property
    def alternatives(self) -> int:
        return min(max(self.n_probs or 0, 0), limits.TOP_LOGPROBS)


def native_options(model: ChatModel, body: NativeFields) -> Options:
    if any(adapter.scale for adapter in body.lora or ()):
        raise RequestError("this server has no LoRA adapters", "lora")
    if body.post_sampling_probs and body.alternatives:
        reason = "only the model's own logprobs are reported; leave this out to get them"
        raise RequestError(reason, "post_sampling_probs")
    usual = structs.replace(
        body,
        **_clamped(body) | _left_out(body.samplers),
        logit_bias=_biases(model, body),
        seed=-1 if body.seed == RANDOM_SEED else body.seed,
        n=body.n_cmpl or body.n,
    )
    options = usual.completion_options(body.limit, body.alternatives or None)
    if options.ignore_eos and options.format:
        raise RequestError(f"this cannot be combined with {options.format.param}", "ignore_eos")
    return until_the_end(options, model.service)


def _clamped(body: NativeFields) -> dict[str, Any]:
    given = {name: value for name in RANGES if (value := getattr(body, name)) is not None}
    return {name: min(max(value, RANGES[name][0]), RANGES[name][1]) for name, value in given.items()}


def _left_out(samplers: str | list[str] | None) -> dict[str, Any]:
    """A list of samplers switches off those that it does not name."""
    if samplers is None:
        return {}
    named = {name.lower().replace("-", "_") for name in samplers}
    values = {field: off for names, fields in SAMPLERS if not names & named for field, off in fields.items()}
    # The infill sampler drops every token under 20%, and then the weaker of the rest, which is nearly greedy.
    return values | {"temperature": 0.0} if named & {"i", "infill"} else values


def _biases(model: ChatModel, body: NativeFields) -> list[tuple[int, Bias]]:
    """Text stands for each of its tokens. `ignore_eos` also keeps the end tokens from being chosen."""
    tokenizer, given = model.service.tokenizer, body.logit_bias or {}
    pairs = [(_id_or_text(key), bias) for key, bias in given.items()] if isinstance(given, dict) else given
    check_texts((key for key, _ in pairs), "logit_bias")
    biases: list[tuple[int, Bias]] = []
    for key, bias in pairs:
        tokens = [key] if isinstance(key, int) else tokenizer.encode(key, special=False)
        value = bias if isinstance(bias, bool) else min(max(bias, -MAX_BIAS), MAX_BIAS)
        biases += [(token, value) for token in tokens]
    return biases + [(token, False) for token in end_tokens(tokenizer, model.reply_tokens) if body.ignore_eos]


def _id_or_text(key: str) -> int | str:
    return int(key) if key.isdecimal() and len(key) < 12 else key
