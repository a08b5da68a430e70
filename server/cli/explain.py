"""Say whether two responses have the same bits and, if not, where they part and why."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

import msgspec

from ..serving.records.describe import describe
from ..serving.records.explain import explain
from .remote_flags import add_remote_arguments, load_record


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="a response id, or a file saved from /v1/plans/ID")
    parser.add_argument("b", metavar="B", help="another of either")
    add_remote_arguments(parser, "the server that has the ids")
    parser.add_argument("--json", action="store_true", help="print what /v1/explain would answer")


def run(args: Namespace) -> int:
    a, b = load_record(args.a, args), load_record(args.b, args)
    found = explain(a, b)
    print(msgspec.json.encode(found).decode() if args.json else "\n".join(describe(found, a, b)))
    return 0
