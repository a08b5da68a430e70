"""Audit a saved plan record in one prefill pass: every logprob's bits, and every token's choice.

With -m alone the model is loaded here. With --url a server does the work, and -m chooses among its models.
The exit status is 0 if all agrees, 1 if not, and 2 if it cannot be judged.
"""

from __future__ import annotations

import base64
import sys
import traceback
from argparse import ArgumentParser, Namespace
from contextlib import closing
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ...kernels.errors import SamebitError
from ..replay.jobs import replay_jobs
from ..replay.verdict import ReplayVerdict, judge
from ..serving.records.record import Record
from ..terminal.text import plain
from .engine_flags import add_engine_arguments, engine_options
from .mmproj import with_tower
from .remote_flags import add_remote_arguments, is_response_id, load_record, remote_server

CANNOT_JUDGE = 2


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("record", metavar="RECORD", help="a file saved from /v1/plans/ID, or a response id")
    add_remote_arguments(parser, "a server that has the model")
    parser.add_argument(
        "--any-fingerprint",
        action="store_true",
        help="replay a record with another fingerprint, such as an earlier release's; it may still agree",
    )
    parser.add_argument(
        "--image",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="an image of the record's prompt, which holds only its hash; may repeat",
    )
    parser.add_argument("--json", action="store_true", help="print what /v1/replay would answer")
    add_engine_arguments(parser, model_required=False)


def run(args: Namespace) -> int:
    # Status 1 accuses the record, so no fault of any kind may end with it.
    try:
        verdict = _here(args) if args.model and not args.url else _on_server(args)
    except (SamebitError, OSError) as error:
        print(f"samebit: cannot judge: {plain(str(error))}", file=sys.stderr)
        return CANNOT_JUDGE
    except Exception:
        traceback.print_exc()
        return CANNOT_JUDGE
    print(msgspec.json.encode(verdict).decode() if args.json else plain(_in_words(verdict)))
    return 0 if verdict.agrees else 1


def _on_server(args: Namespace) -> ReplayVerdict:
    record = load_record(args.record, args)
    body = msgspec.structs.asdict(replace(record, model=args.model or record.model))
    with closing(remote_server(args)) as server:
        answer = server.fetch(
            "POST",
            "/v1/replay",
            params={"any_fingerprint": args.any_fingerprint},
            content=msgspec.json.encode(body | {"image_files": _image_files(args)}),
            headers={"Content-Type": "application/json"},
        )
    try:
        return msgspec.json.decode(answer, type=ReplayVerdict)
    except msgspec.DecodeError:
        raise SamebitError(f"{server.root} gave no verdict: {answer.strip()[:300]!r}") from None


def _here(args: Namespace) -> ReplayVerdict:
    from ...engine.core import Engine
    from ...engine.files.model_file import ModelFile
    from ...engine.text.vocabulary import Vocabulary
    from ...engine.verify.probes import complete

    if is_response_id(args.record):
        raise SamebitError(f"there is no file {args.record}; a response id needs --url")
    record = load_record(args.record, args)
    options = engine_options(args)
    # Nothing is drafted, but an engine that could draft samples more rows in a step, and this needs no head.
    options = replace(options, context=options.context or _longest(record), draft="ngram", draft_model=None)
    projector = None
    if record.images:
        options = replace(options, image_tokens=max(1, *(image.tokens for image in record.images)))
        options, projector = with_tower(args, options, ModelFile(options.model, extra=options.extra_shards))
    with closing(Engine.start(options)) as engine:
        vocabulary = Vocabulary(engine.loaded.model.file)
        jobs = replay_jobs(
            record, engine.ready, vocabulary, args.any_fingerprint, projector, _image_files(args)
        )
        outputs = complete(engine, list(jobs.values()))
    return judge(record, dict(zip(jobs, outputs, strict=True)), engine.ready.fingerprint, vocabulary)


def _image_files(args: Namespace) -> list[str]:
    return [base64.b64encode(path.expanduser().read_bytes()).decode() for path in args.image]


def _longest(record: Record) -> int:
    return max(2, *(len(choice.prompt_ids) + len(choice.output_ids) for choice in record.choices))


def _in_words(verdict: ReplayVerdict) -> str:
    several = verdict.choices > 1
    if found := verdict.disagreement:
        choice = f" of choice {found.choice}" * several
        return f"Disagrees at position {found.position}{choice}: {found.detail}."
    words = (
        f"Agrees: {verdict.tokens} tokens{f' in {verdict.choices} choices' * several} are the ones that "
        f"their settings choose, and their logprobs have the same bits, under {verdict.fingerprint}."
    )
    if verdict.open_ended:
        which = f"choice {', '.join(map(str, verdict.open_ended))}" if several else "the reply"
        words += f"\nThe record does not say what ended {which}, so it may have been cut short."
    return words
