"""What the page shows of each loaded model and cannot get from /metrics. It loads and wakes nothing."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from .... import __version__
from ....engine.protocol import Progress, SelfCheck
from ...serving.errors import NotReady
from ...serving.registry import Registry
from ...serving.request import ScheduledJob
from ...serving.served_model import ServedModel

MOST_REQUESTS = 64  # listed for each model


class RunningRequest(Struct):
    """With no id, which would open its plan record, and so its prompt, to whoever sees this."""

    seconds: float
    prompt: int
    cached: int
    read: int
    generated: int


class EngineFacts(Struct):
    description: str
    fingerprint: str
    context: int
    parallel: int
    draft: str
    memory: dict[str, int]
    self_check: SelfCheck


class LoadedModel(Struct):
    name: str
    status: str
    progress: Progress | None
    defaults: dict[str, Any]
    requests: list[RunningRequest] = []
    engine: EngineFacts | None = None


class ServerStatus(Struct):
    version: str
    health: str
    models: list[LoadedModel]


def server_status(registry: Registry) -> ServerStatus:
    return ServerStatus(__version__, registry.health()[0], [_model(served) for served in registry.loaded()])


def _model(served: ServedModel) -> LoadedModel:
    service, supervisor, settings = served.service, served.supervisor, served.service.settings
    seed = None if settings.seed is None else str(settings.seed)  # JavaScript would round 64 bits
    defaults = asdict(settings.sampling) | {"seed": seed, "max_tokens": settings.max_tokens}
    model = LoadedModel(served.name, supervisor.status, supervisor.progress, defaults)
    with suppress(NotReady):
        model.requests = [_request(scheduled) for scheduled in service.scheduler.admitted[:MOST_REQUESTS]]
        model.engine = EngineFacts(*(getattr(service.ready, name) for name in EngineFacts.__struct_fields__))
    return model


def _request(scheduled: ScheduledJob) -> RunningRequest:
    return RunningRequest(
        seconds=time.monotonic() - scheduled.request.arrived_at,
        prompt=len(scheduled.job.prompt),
        cached=scheduled.cached or 0,
        read=scheduled.prefilled,
        generated=len(scheduled.reply),
    )
