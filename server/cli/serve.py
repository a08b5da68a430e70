"""Serve a model over HTTP or, with no -m, many models on demand."""

from __future__ import annotations

import dataclasses
import importlib
import ipaddress
import logging
import os
import resource
import signal
import socket
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ...engine.startup.collector import hold_back_collector
from ...kernels.errors import SamebitError
from ..serving.engine_process import EngineProcess
from ..settings import Access, Settings
from .engine_flags import add_engine_arguments, engine_options
from .mmproj import with_tower
from .sampling_flags import default_sampling
from .server_flags import add_server_arguments, server_settings

if TYPE_CHECKING:
    from ...engine.options import EngineOptions
    from .config_file import ConfiguredModel

log = logging.getLogger(__name__)

BOTH_NEED = ("samebit.engine.text.tokenizer", "samebit.engine.startup.memory_plan")  # so before the fork


def add_arguments(parser: ArgumentParser) -> None:
    add_engine_arguments(parser, model_required=False)
    add_server_arguments(parser)
    parser.set_defaults(argv=())


def run(
    args: Namespace,
    adapt: Callable[[EngineOptions], EngineOptions] = lambda options: options,
    **overrides: Any,
) -> int:
    """`adapt` has the last word on the engine's options, and `overrides` are settings with no flag here."""
    prepare_process()
    _refuse_other_modes_flags(args)
    configured: list[ConfiguredModel] = []
    if args.config:
        from .config_file import read_config

        parser = ArgumentParser(allow_abbrev=False, exit_on_error=False)
        add_arguments(parser)
        args, configured = read_config(args, parser)
    # The usual 1,024 would run out before the queue is full, and leave none to start an engine with.
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with _bind(args.host, args.port) as listener:
        loopback = ipaddress.ip_address(listener.getsockname()[0]).is_loopback

        def settings_of(args: Namespace) -> Settings:
            return dataclasses.replace(server_settings(args, loopback), **overrides)

        settings = settings_of(args)
        # Connections inherit it. It runs only while data waits for the client, never during a prefill.
        stall_ms = round(1000 * settings.limits.stall_seconds)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, stall_ms)
        try:
            if args.model is None:
                from ..web.run import serve_many
                from .offers import Offers

                scan = Offers(args, configured, settings_of).scan
                offers = scan()
                _listen(listener, args, settings)
                serve_many(settings, scan, offers, listener)
            else:
                _serve_one(args, adapt, settings, listener)
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Lemonade may send it twice
    return 0


def _refuse_other_modes_flags(args: Namespace) -> None:
    if args.model is None:
        of_one = {"--alias": args.alias, "--model-draft": args.model_draft, "--shard": args.shard}
        for flag, given in (of_one | {"--mmproj": args.mmproj, "--try-mmproj": args.try_mmproj}).items():
            if given:
                raise SamebitError(f"{flag} is for one model: give it with -m, or in a table of --config")
        return
    for flag, given in (("--models-dir", args.models_dir), ("--config", args.config)):
        if given:
            raise SamebitError(f"-m serves one model and {flag} many: give only one of them")


def _serve_one(
    args: Namespace,
    adapt: Callable[[EngineOptions], EngineOptions],
    settings: Settings,
    listener: socket.socket,
) -> None:
    from ...engine.files.model_file import ModelFile

    options = adapt(engine_options(args))
    file = ModelFile(options.model, refuse_zeros=True, extra=options.extra_shards)
    options, projector = with_tower(args, options, file)

    def restore_files() -> None:
        with_tower(args, engine_options(args), file)

    for module in BOTH_NEED:
        importlib.import_module(module)
    engine = EngineProcess(file, listener)
    try:
        engine.load(options)
        _listen(listener, args, settings)
        # The web framework takes as long to import as a small model does to load, so the two overlap.
        from ..web.run import serve_one

        settings = dataclasses.replace(settings, sampling=default_sampling(args, file.metadata))
        serve_one(settings, file, projector, engine, restore_files, listener)
    finally:
        engine.kill()


def _listen(listener: socket.socket, args: Namespace, settings: Settings) -> None:
    with _naming_address(args.host, args.port):
        listener.listen()
    warn_if_exposed(args.host, settings.access)


def prepare_process() -> None:
    """Comes before NumPy is imported."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # so that a download or an import cleans up
    # Nothing here multiplies through BLAS, whose threads would each spin for a while as they start.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    hold_back_collector()


def warn_if_exposed(host: str, access: Access) -> None:
    if not access.loopback and not access.api_keys:
        log.warning("listening on %s with no --api-key: anyone who can reach it can use it", host)


def _bind(host: str, port: int) -> socket.socket:
    """Comes first, so that a port in use is reported before a download and not after it."""
    with _naming_address(host, port):
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(found, key=lambda entry: entry[0])  # IPv4, given both
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    return listener


@contextmanager
def _naming_address(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not a host name"
        raise SamebitError(
            f"cannot listen on {host!r} port {port}: {reason} (see --host and --port)"
        ) from None
