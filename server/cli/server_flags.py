"""The front end's flags, and the settings that they make."""

from __future__ import annotations

import os
import re
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...kernels.errors import SamebitError
from ..settings import Access, ServerLimits, Settings
from .sampling_flags import add_sampling_arguments
from .values import comma_list, count, host_names, json_object, origins, positive, ranged, size

KEY_VARIABLE = "SAMEBIT_API_KEY"
DEFAULT_MODELS_MAX = 4
# What no model can have a value of its own for.
SERVER_WIDE = {
    *("host", "port", "api_key", "api_key_file", "open_metrics", "no_ui", "allow_origin", "allow_host"),
    *("max_body", "client_timeout", "record_memory", "drain", "device_memory"),
    *("models_dir", "with_downloads", "models_max", "no_models_autoload"),
}


def add_server_arguments(parser: ArgumentParser) -> None:
    _add_models(parser)
    _add_access(parser)
    add_sampling_arguments(parser)
    _add_request_defaults(parser)
    _add_limits(parser)


def _add_models(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("many models, with no -m (default: serve the downloads)").add_argument
    add("--models-dir", type=Path, metavar="FOLDER", help="serve this folder's models: NAME.gguf is NAME")
    add("--config", type=Path, metavar="FILE", help="a TOML file that gives models names and flags")
    add("--with-downloads", action="store_true", help="serve the downloads as well as those two")
    add(
        "--models-max",
        type=count,
        default=DEFAULT_MODELS_MAX,
        metavar="N",
        help="models that may be loaded at once; 0 for all that fit (default: %(default)s)",
    )
    add("--no-models-autoload", action="store_true", help="load models only through /models/load")


def _add_access(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("address and access").add_argument
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add("--port", type=ranged(int, 0, 65535), default=8080, help="default: %(default)s; 0 takes a free one")
    add("--alias", metavar="NAME", help="the model's name in /v1/models")
    add(
        "--api-key",
        action="append",
        default=[],
        metavar="KEY",
        help=f"require this key, or one of several (default: ${KEY_VARIABLE})",
    )
    add("--api-key-file", type=Path, metavar="FILE", help="require one of this file's keys, one a line")
    add("--open-metrics", action="store_true", help="serve /metrics without the key")
    add("--no-ui", action="store_true", help="serve no web page at /")
    add(
        "--allow-origin",
        type=origins,
        action="extend",
        default=[],
        metavar="ORIGIN",
        help="let web pages from this origin call; * for any",
    )
    add(
        "--allow-host",
        type=host_names,
        action="extend",
        default=[],
        metavar="NAME",
        help="on loopback, accept this name in the Host header; * for any",
    )
    add("--log-prompts", action="store_true", help="write prompts and replies to the log")


def _add_request_defaults(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("other defaults for requests").add_argument
    off = ranged(int, -1, 2**31 - 1)
    add(
        "--seed",
        type=ranged(int, -1, 2**64 - 1),
        default=-1,
        metavar="N",
        help="default: a new one each time",
    )
    add("--max-tokens", type=positive, metavar="N", help="default: to the end of the context")
    add("--reasoning-budget", type=off, default=-1, metavar="N", help="thinking tokens; 0 turns thinking off")
    add("--chat-template-file", type=Path, metavar="FILE", help="a Jinja template in place of the model's")
    add(
        "--chat-template-kwargs",
        type=json_object,
        default={},
        metavar="JSON",
        help="the template's variables",
    )
    add(
        "--image-min-tokens",
        type=positive,
        metavar="N",
        help="for Qwen, a smaller image is enlarged (default: 64)",
    )
    add("--pooling", choices=("last", "mean", "first"), help="for embeddings (default: the model's own)")


def _add_limits(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("limits").add_argument
    limits = ServerLimits()
    add("--max-body", type=size, default=limits.body_bytes, metavar="SIZE", help="default: 64M")
    add(
        "--max-queue",
        type=count,
        default=limits.queue,
        metavar="N",
        help="sequences that may wait (default: %(default)s)",
    )
    add(
        "--max-unread",
        type=positive,
        default=limits.unread_tokens,
        metavar="N",
        help="tokens that a reply may run ahead of its reader (default: %(default)s)",
    )
    add(
        "--client-timeout",
        type=ranged(float, 0.1, 86_400),
        default=limits.stall_seconds,
        metavar="SECONDS",
        help="drop a client that stops sending or reading for this long (default: %(default)g)",
    )
    add(
        "--record-memory",
        type=size,
        default=limits.record_bytes,
        metavar="SIZE",
        help="memory for plan records (default: 64M)",
    )
    add(
        "--watchdog",
        type=ranged(float, 0.1),
        default=Settings.watchdog,
        metavar="SECONDS",
        help="replace an engine whose step takes this long (default: %(default)g)",
    )
    add(
        "--start-timeout",
        type=ranged(float, 0.1),
        metavar="SECONDS",
        help="give up on an engine that is silent this long while it starts (default: 900)",
    )
    add(
        "--sleep-idle-seconds",
        type=ranged(float, -1.0, 2**31),
        default=-1,
        metavar="SECONDS",
        help="give back the memory of a model that is idle this long (default: never)",
    )
    add(
        "--drain",
        type=ranged(float, 0.0),
        default=Settings.drain,
        metavar="SECONDS",
        help="time for open requests to finish after SIGTERM (default: %(default)g)",
    )


def server_settings(args: Namespace, loopback: bool) -> Settings:
    """All but the sampling, which waits for the model file."""
    return Settings(
        alias=args.alias or _model_name(args.model or ""),
        seed=None if args.seed < 0 else args.seed,
        max_tokens=args.max_tokens,
        chat_template=_template(args.chat_template_file) if args.chat_template_file else None,
        template_kwargs=args.chat_template_kwargs,
        thinking_budget=None if args.reasoning_budget < 0 else args.reasoning_budget,
        pooling=args.pooling,
        image_max_tokens=args.image_max_tokens,
        image_min_tokens=args.image_min_tokens,
        precise=args.precise,
        log_prompts=args.log_prompts,
        watchdog=args.watchdog,
        start_timeout=args.start_timeout,
        drain=args.drain,
        sleep_idle=args.sleep_idle_seconds if args.sleep_idle_seconds > 0 else None,
        models_max=args.models_max or None,
        models_memory=args.device_memory,
        autoload=not args.no_models_autoload,
        limits=ServerLimits(
            body_bytes=args.max_body,
            queue=args.max_queue,
            unread_tokens=args.max_unread,
            stall_seconds=args.client_timeout,
            record_bytes=args.record_memory,
        ),
        access=Access(
            api_keys=api_keys(args),
            open_metrics=args.open_metrics,
            page=not args.no_ui,
            origins=tuple(args.allow_origin),
            hosts=(args.host.lower(), *args.allow_host),
            loopback=loopback,
        ),
    )


def _model_name(model: str) -> str:
    """A repository's name as it was given; for a local model, no folders, shard number or extension."""
    path = Path(model).expanduser()
    if not path.exists():
        return model
    return re.sub(r"(-\d{5}-of-\d{5})?\.gguf$", "", path.absolute().name, flags=re.IGNORECASE)


def api_keys(args: Namespace) -> tuple[str, ...]:
    keys = [key for given in args.api_key for key in comma_list(given)]
    if args.api_key_file:
        keys += _keys_in(args.api_key_file)
    if not keys and args.api_key:
        raise SamebitError("the API key is empty, which would leave the server open to anyone")
    return tuple(keys or comma_list(os.environ.get(KEY_VARIABLE, "")))


def _keys_in(path: Path) -> list[str]:
    """A comment starts at a # that begins a word, so a key may have one inside it."""
    lines = [re.sub(r"(^|\s)#.*", "", line).strip() for line in read_text(path).splitlines()]
    if not any(lines):
        raise SamebitError(f"the key file {path} holds no key: it is empty, or all comments")
    return [line for line in lines if line]


def _template(path: Path) -> str:
    source = read_text(path)
    if not source.strip():
        raise SamebitError(f"the chat template {path} is empty")
    return source


def read_text(path: Path) -> str:
    try:
        return path.expanduser().read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SamebitError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SamebitError(f"cannot read {path}: it is not UTF-8 text") from None
