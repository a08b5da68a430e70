"""The front end's share of the command line."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ..engine.protocol import Sampling


@dataclass(frozen=True, kw_only=True)
class ServerLimits:
    body_bytes: int = 64 * 2**20
    json_depth: int = 128
    queue: int = 1024  # sequences that may wait, beyond those that the engine runs at once
    unread_tokens: int = 4096  # a request pauses while its client is this far behind
    stall_seconds: float = 600.0  # a client that neither sends its body nor takes its reply is dropped
    record_bytes: int = 64 * 2**20  # all plan records together


@dataclass(frozen=True, kw_only=True)
class Access:
    api_keys: tuple[str, ...] = ()
    open_metrics: bool = False
    page: bool = True  # whether / is the web page, whose files need no key
    origins: tuple[str, ...] = ()  # "*" allows any, here and below
    hosts: tuple[str, ...] = ()
    loopback: bool = True  # whether the server listens on loopback alone


@dataclass(frozen=True, kw_only=True)
class Settings:
    alias: str  # the name in /v1/models
    sampling: Sampling = field(default_factory=lambda: Sampling(temperature=1.0))  # for fields left out
    seed: int | None = None  # for requests with none; None draws one for each
    max_tokens: int | None = None  # for requests with none; None runs to the end of the context
    chat_template: str | None = None  # Jinja source, in place of the file's
    template_kwargs: Mapping[str, Any] = field(default_factory=dict)  # a request's own override these
    thinking_budget: int | None = None  # for requests with none; 0 turns thinking off
    pooling: Literal["last", "mean", "first"] | None = None  # in place of the file's
    image_max_tokens: int | None = None  # of one image with all its tiles; None is the tower's usual
    image_min_tokens: int | None = None
    llama_mode: bool = False  # where llama-server and OpenAI answer differently, answer as llama-server does
    prefill_assistant: bool = True  # whether a final assistant message may be continued unasked
    precise: bool = False  # every request is recorded
    log_prompts: bool = False
    watchdog: float = 120.0  # seconds that a busy engine may be silent
    start_timeout: float | None = None  # the same while it starts; None leaves it to the supervisor
    drain: float = 2.0  # seconds that open requests get to finish at shutdown
    sleep_idle: float | None = None  # seconds with no request, after which the engine gives its memory back
    models_max: int | None = None  # this and the next two are for a server with many models
    models_memory: int | None = None  # bytes for all of them, in place of what the devices report
    one_of_many: bool = False  # so the log must say which model it means
    autoload: bool = True  # whether a request loads its model
    limits: ServerLimits = ServerLimits()
    access: Access = Access()
