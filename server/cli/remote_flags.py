"""The flags of the commands that talk to a running server, and the records that they name."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from ...kernels.errors import SamebitError
from ..serving.records.record import Record, decode_record
from .server_flags import KEY_VARIABLE

if TYPE_CHECKING:
    from ..terminal.remote import RemoteServer

DEFAULT_URL = "http://127.0.0.1:8080"


def add_remote_arguments(parser: ArgumentParser, which: str) -> None:
    parser.add_argument("--url", help=f"{which} (default: {DEFAULT_URL})")
    parser.add_argument("--api-key", metavar="KEY", help=f"its key (default: ${KEY_VARIABLE})")


def remote_server(args: Namespace) -> RemoteServer:
    from ..terminal.remote import RemoteServer

    key = args.api_key or os.environ.get(KEY_VARIABLE, "").partition(",")[0].strip()
    return RemoteServer(args.url or DEFAULT_URL, key)


def is_response_id(name: str) -> bool:
    path = Path(name)
    return not (path.exists() or path.suffix or len(path.parts) > 1)


def load_record(name: str, args: Namespace) -> Record:
    """`name` is a file, or the id of a response that the server has recorded."""
    if is_response_id(name):
        with closing(remote_server(args)) as server:
            try:
                answer = server.fetch("GET", f"/v1/plans/{quote(name, safe='')}", timeout=30)
            except SamebitError as error:
                raise SamebitError(f"{name} is not a file, and {error}") from None
        return decode_record(answer, f"the answer from {server.root}")
    try:
        return decode_record(Path(name).read_bytes(), name)
    except OSError as error:
        raise SamebitError(f"cannot read {name}: {error.strerror}") from None
