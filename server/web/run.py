"""Runs the front end and its engines, until a signal or a fatal fault."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import uvicorn
import uvloop
from prometheus_client.registry import Collector

from ...engine.files.model_file import ModelFile
from ...engine.startup.collector import settle_collector
from ...engine.text.tokenizer import Tokenizer
from ...engine.vision.projector import Projector
from ..serving.catalogue import Offer, Scan
from ..serving.engine_process import EngineProcess
from ..serving.many_models import ManyModelsRegistry
from ..serving.metrics import Metrics, ServerMetrics
from ..serving.model_metrics import ByModel
from ..serving.registry import Registry
from ..serving.scheduler import Scheduler
from ..serving.service import Service
from ..serving.single_model import SingleModelRegistry
from ..serving.supervisor import Supervisor
from ..settings import Settings
from .app import build_app
from .connections import http_protocol

log = logging.getLogger(__name__)

KEEP_ALIVE = 120  # longer than clients' and routers' idle timeouts, so that they are the ones to hang up
GOODBYE = 0.5  # seconds for the last error events to reach their clients
OVERTIME = 2.0  # seconds after the drain at which the process ends, done or not


class HttpServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are ours: uvicorn would close the port before the open requests have drained."""
        yield


def serve_one(
    settings: Settings,
    file: ModelFile,
    projector: Projector | None,
    engine: EngineProcess,
    restore_model: Callable[[], object],
    listener: socket.socket,
) -> None:
    """`engine` is already loading."""
    metrics = Metrics()
    scheduler = Scheduler(settings, metrics)
    supervisor = Supervisor(engine, scheduler, settings, restore_model)
    metrics.watch_engine(lambda: supervisor.pid)
    registry = SingleModelRegistry(
        Service(settings, file, Tokenizer(file), scheduler, projector), supervisor, metrics.registry
    )
    _serve(registry, metrics.registry, settings, listener)


def serve_many(settings: Settings, scan: Scan, offers: list[Offer], listener: socket.socket) -> None:
    registry = ManyModelsRegistry(settings, scan, offers)
    by_model = ByModel(lambda: {name: model.metrics.registry for name, model in registry.models.items()})
    _serve(registry, by_model, settings, listener)


def _serve(registry: Registry, models: Collector, settings: Settings, listener: socket.socket) -> None:
    metrics = ServerMetrics(models, lambda: registry.health()[0] == "ok")
    app = build_app(registry, settings, metrics)
    config = uvicorn.Config(
        app,
        lifespan="off",
        http=http_protocol(settings.limits.stall_seconds, metrics),
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        timeout_keep_alive=KEEP_ALIVE,
    )
    settle_collector()
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(_run(HttpServer(config), listener, registry, settings))
        # Python waits for its worker threads, and one may be far into a prompt that nobody wants any more.
        _exit_within(GOODBYE)


def _exit_within(seconds: float) -> None:
    """However busy the process is by then. The engine dies with it."""
    deadline = threading.Timer(min(seconds, threading.TIMEOUT_MAX), os._exit, [0])
    deadline.daemon = True
    deadline.start()


async def _run(http: HttpServer, listener: socket.socket, registry: Registry, settings: Settings) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    serving = asyncio.create_task(http.serve([listener]))
    supervising = asyncio.create_task(registry.run(_address(listener)))
    for task in (serving, supervising):
        task.add_done_callback(lambda _: stop.set())
    await stop.wait()

    if not (serving.done() or supervising.done()):
        _exit_within(settings.drain + OVERTIME)
    registry.drain()
    if registry.open_requests and not supervising.done():
        log.info("stopping: %d open requests have %g s to finish", registry.open_requests, settings.drain)
        await _drain(registry, supervising, settings.drain)
    registry.shut_down(supervising.exception() if supervising.done() else None)
    supervising.cancel()
    http.should_exit = True
    await asyncio.wait([serving], timeout=GOODBYE)
    for connection in list(http.server_state.connections):
        connection.transport.abort()
    await asyncio.wait([serving], timeout=GOODBYE)
    with suppress(asyncio.CancelledError):
        await supervising
    if serving.done():
        serving.result()


async def _drain(registry: Registry, supervising: asyncio.Task[None], seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while registry.open_requests and not supervising.done():
                await asyncio.sleep(0.05)


def _address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
