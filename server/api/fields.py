"""Request fields that several dialects share."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from ..chat import limits
from ..chat.errors import RequestError
from ..chat.request import Options, OutputFormat, Role, Schema
from .wire import encode

Share = Annotated[float, Meta(ge=0, le=1)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]
RepeatPenalty = Annotated[float, Meta(ge=0.01, le=100)]
CountOrOff = Annotated[int, Meta(ge=-1, le=2**31 - 1)]
Positive = Annotated[int, Meta(ge=1)]
Count = Annotated[int, Meta(ge=0)]
Truncation = Annotated[int, Meta(ge=-1)]  # as in vLLM, -1 is the most that the model takes
Priority = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]  # lower goes first, as in vLLM
TopLogprobs = Annotated[int, Meta(ge=0, le=limits.TOP_LOGPROBS)]
Name = Annotated[str, Meta(min_length=1, max_length=1024)]
StopString = Annotated[str, Meta(max_length=limits.STOP_LENGTH)]
StopList = Annotated[list[StopString], Meta(max_length=limits.STOP_STRINGS)]

ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
MAX_BIAS = 100


class NamedSchema(Struct, kw_only=True, omit_defaults=True):
    name: str | None = None
    schema: Schema | None = None
    strict: bool | None = None


class ResponseFormat(NamedSchema, kw_only=True):
    """Chat nests the schema in `json_schema`. Responses and Messages put it beside the type."""

    type: str | None = None
    json_schema: NamedSchema | None = None

    def output_format(self, param: str) -> OutputFormat | None:
        kind = one_of(self.type or "", ("text", "json_object", "json_schema"), f"{param}.type")
        named = self.json_schema or self
        if kind == "text":
            return None
        if kind == "json_schema" and named.schema is None:
            nested = ".json_schema" if param == "response_format" else ""
            raise RequestError("this field is required", f"{param}{nested}.schema")
        schema = named.schema if kind == "json_schema" else named.schema or {"type": "object"}
        return OutputFormat("json_schema", schema, param, strict=named.strict is not False)


class StructuredOutputs(Struct, forbid_unknown_fields=True):
    """vLLM's spelling of the format extensions."""

    json: Schema | None = None
    json_object: bool | None = None
    regex: str | None = None
    choice: list[str] | None = None
    grammar: str | None = None


class GenerationFields(Struct, kw_only=True):
    model: str | None = None
    stream: bool | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Share | None = None
    top_k: CountOrOff | None = None
    min_p: Share | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repeat_penalty: RepeatPenalty | None = None
    repetition_penalty: RepeatPenalty | None = None
    repeat_last_n: CountOrOff | None = None
    logit_bias: dict[str, float | bool] | list[tuple[int, float | bool]] | None = None
    seed: int | None = None
    ignore_eos: bool | None = None
    cache_prompt: bool | None = None
    record_plan: bool | None = None
    priority: Priority | None = None
    response_format: ResponseFormat | None = None
    json_schema: Schema | None = None
    regex: str | None = None
    grammar: str | None = None
    structured_outputs: StructuredOutputs | None = None
    guided_json: Schema | None = None
    guided_regex: str | None = None
    guided_choice: list[str] | None = None
    guided_grammar: str | None = None

    def options(self, format: OutputFormat | None = None, **own: Any) -> Options:
        """The arguments are the options that each dialect spells in its own way."""
        formats = list(filter(None, (format, *self._formats())))
        for other in formats[1:]:
            if (other.kind, other.source) != (formats[0].kind, formats[0].source):
                raise RequestError(f"this cannot be combined with {formats[0].param}", other.param)
        sampling = {
            "temperature": self.temperature,
            "top_p": self.top_p,
            "top_k": self.top_k and max(self.top_k, 0),
            "min_p": self.min_p,
            "presence_penalty": self.presence_penalty,
            "frequency_penalty": self.frequency_penalty,
            "repeat_penalty": self.repeat_penalty or self.repetition_penalty,
            "repeat_last_n": self.repeat_last_n,
            "logit_bias": _biases(self.logit_bias) if self.logit_bias else None,
        }
        return Options(
            sampling={name: value for name, value in sampling.items() if value is not None},
            seed=None if self.seed == -1 else self.seed,  # llama-server's clients ask for a random one so
            ignore_eos=bool(self.ignore_eos),
            use_cache=self.cache_prompt is not False,
            record=bool(self.record_plan),
            priority=self.priority or 0,
            format=formats[0] if formats else None,
            **own,
        )

    def _formats(self) -> Iterator[OutputFormat | None]:
        yield self.response_format.output_format("response_format") if self.response_format else None
        nested = self.structured_outputs or StructuredOutputs()
        given: dict[str, tuple[Literal["json_schema", "regex", "grammar"], Any]] = {
            "json_schema": ("json_schema", self.json_schema),
            "guided_json": ("json_schema", self.guided_json),
            "structured_outputs.json": ("json_schema", nested.json),
            "structured_outputs.json_object": (
                "json_schema",
                {"type": "object"} if nested.json_object else None,
            ),
            "regex": ("regex", self.regex),
            "guided_regex": ("regex", self.guided_regex),
            "structured_outputs.regex": ("regex", nested.regex),
            "grammar": ("grammar", self.grammar),
            "guided_grammar": ("grammar", self.guided_grammar),
            "structured_outputs.grammar": ("grammar", nested.grammar),
            "guided_choice": ("grammar", _choice_grammar(self.guided_choice)),
            "structured_outputs.choice": ("grammar", _choice_grammar(nested.choice)),
        }
        for param, (kind, source) in given.items():
            if source not in (None, ""):
                yield OutputFormat(kind, source, param)


def _choice_grammar(choices: list[str] | None) -> str | None:
    return f"start: {' | '.join(encode(choice).decode() for choice in choices)}" if choices else None


def _biases(given: dict[str, float | bool] | list[tuple[int, float | bool]]) -> tuple[tuple[int, float], ...]:
    biases = {}
    for key, bias in given.items() if isinstance(given, dict) else given:
        if isinstance(key, str) and not (key.isdecimal() and len(key) < 12):
            raise RequestError(f"{key[:40]!r} is not a token id", "logit_bias")
        if bias is True or abs(bias) > MAX_BIAS:
            raise RequestError(f"a bias is a number from {-MAX_BIAS} to {MAX_BIAS}, or false", "logit_bias")
        biases[int(key)] = float(-MAX_BIAS if bias is False else bias)
    return tuple(sorted(biases.items()))


def one_of(value: str, allowed: tuple[str, ...], param: str) -> str:
    if (word := value.strip().lower()) not in allowed:
        raise RequestError(f"{value[:40]!r} is not one of {', '.join(allowed)}", param)
    return word


def role_of(value: str, param: str) -> Role:
    return ROLES[one_of(value, tuple(ROLES), param)]


def effort_of(value: str | None, param: str) -> str | None:
    return one_of(value, EFFORTS, param) if value else None


def first_given(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)
