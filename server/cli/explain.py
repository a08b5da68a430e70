"""Say whether two responses have the same bits and, if not, where they part and why."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from urllib.parse import quote

import msgspec

from ...kernels.errors import SamebitError
from ..serving.records.describe import describe
from ..serving.records.explain import explain
from ..serving.records.record import Record, decode_record
from .server_flags import KEY_VARIABLE


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="a response id, or a file saved from /v1/plans/ID")
    parser.add_argument("b", metavar="B", help="another of either")
    parser.add_argument(
        "--url", default="http://127.0.0.1:8080", help="the server that has the ids (default: %(default)s)"
    )
    parser.add_argument("--api-key", metavar="KEY", help=f"its key (default: ${KEY_VARIABLE})")
    parser.add_argument("--json", action="store_true", help="print what /v1/explain would answer")


def run(args: Namespace) -> int:
    a, b = _load(args.a, args), _load(args.b, args)
    found = explain(a, b)
    print(msgspec.json.encode(found).decode() if args.json else "\n".join(describe(found, a, b)))
    return 0


def _load(name: str, args: Namespace) -> Record:
    path = Path(name)
    if not (path.exists() or path.suffix or len(path.parts) > 1):
        return decode_record(_fetch(name, args), f"the answer from {args.url}")
    try:
        return decode_record(path.read_text(encoding="utf-8-sig"), name)
    except OSError as error:
        raise SamebitError(f"cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SamebitError(f"{name} is not a plan record: it is not UTF-8 text") from None


def _fetch(response_id: str, args: Namespace) -> bytes:
    import httpx

    root = args.url.rstrip("/").removesuffix("/v1")
    root = root if "://" in root else f"http://{root}"
    key = args.api_key or os.environ.get(KEY_VARIABLE, "").partition(",")[0].strip()
    try:
        response = httpx.get(
            f"{root}/v1/plans/{quote(response_id, safe='')}",
            headers={b"Authorization": f"Bearer {key}".encode()} if key else {},
            timeout=30,
        )
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise SamebitError(
            f"{response_id} is not a file, and the server at {root} did not answer: {error} (see --url)"
        ) from None
    if response.is_success:
        return response.content
    try:
        reason = response.json()["error"]["message"]
    except (ValueError, KeyError, TypeError):
        reason = response.reason_phrase
    raise SamebitError(f"{root} answered {response.status_code}: {reason}")
