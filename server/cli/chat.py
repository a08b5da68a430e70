"""Chat with a model on the terminal or, given a pipe, answer once in plain text.

With -m alone it starts a server of its own. With --url it uses that one, and -m chooses among its models.
"""

from __future__ import annotations

import io
import os
import signal
import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING

from ...kernels.errors import SamebitError
from ..terminal.images import ChatImages, MessageContent, at_home
from ..terminal.text import mended, plain
from .engine_flags import add_engine_arguments
from .mmproj import fetch_own_tower
from .remote_flags import add_remote_arguments, remote_server
from .sampling_flags import SETTINGS
from .values import positive, ranged

if TYPE_CHECKING:
    from ..terminal.conversation import Conversation
    from ..terminal.remote import RemoteServer

# The fields of a request that a flag and /set both change.
FIELDS: dict[str, Callable[[str], float]] = {
    **{name: setting.parse for name, setting in SETTINGS.items()},
    "temperature": ranged(float, 0.0, 2),  # the most that a request may ask for
    "seed": ranged(int, -1, 2**64 - 1),
    "max_tokens": positive,
    "reasoning_budget": ranged(int, -1, 2**31 - 1),
}


def add_arguments(parser: ArgumentParser) -> None:
    _add_own_arguments(parser)
    add_engine_arguments(parser, model_required=False)


def _add_own_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_remote_arguments(parser, "a running server")
    add("-p", "--prompt", type=mended, metavar="TEXT", help="answer this and exit; piped input follows it")
    add(
        "--image",
        type=at_home,
        action="append",
        default=[],
        metavar="FILE",
        help="show this with the first message; may repeat",
    )
    add("--system", type=mended, metavar="TEXT", help="the system prompt")
    add(
        "--think",
        action=BooleanOptionalAction,
        help="whether the model thinks (default: its template's choice)",
    )
    add("--hide-thinking", action="store_true", help="show only the answers")
    add("--no-history", action="store_true", help="neither read nor keep the messages typed in other chats")
    sampling = parser.add_argument_group("sampling (default: the server's)").add_argument
    for name, parse in FIELDS.items():
        flags = SETTINGS[name].flags if name in SETTINGS else [f"--{name.replace('_', '-')}"]
        sampling(*flags, dest=name, type=parse, metavar="X")


def run(args: Namespace) -> int:
    from ..terminal.conversation import Conversation

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # the terminal is put right
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    interactive = args.prompt is None and sys.stdin.isatty() and sys.stdout.isatty()
    images = ChatImages(lambda: conversation.sees(), lambda note: print(plain(note), file=sys.stderr))
    message = None if interactive else _message(args, images)
    with _server(args) as server:
        fields = {name: getattr(args, name) for name in FIELDS} | {"enable_thinking": args.think}
        conversation = Conversation(server, fields, args.system)
        fields["model"] = args.model if args.url and args.model else _only_model(conversation, interactive)
        if message is not None:
            return _answer_once(conversation, images.content(*message))
        from ..terminal.interactive import InteractiveChat

        InteractiveChat(conversation, FIELDS, not args.hide_thinking, not args.no_history).run(args.image)
    return 0


def _message(args: Namespace, images: ChatImages) -> tuple[str, str]:
    """What was given by flags, and the text that was piped."""
    prompt, labels, piped = args.prompt, "".join(map(images.hold_file, args.image)), ""
    if prompt is None and sys.stdin.isatty():
        print("Type the message, and end it with Ctrl-D.", file=sys.stderr)
    if prompt is None or not sys.stdin.isatty():
        data = sys.stdin.buffer.read()
        try:
            piped = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read().rstrip("\n")
        except UnicodeDecodeError:
            labels += images.hold(data, "the input is not UTF-8 text, and as an image it")
    typed = labels + (prompt or "")
    if not (typed + piped).strip():
        raise SamebitError("there is no message: the input is empty (see --prompt)")
    return typed, piped


@contextmanager
def _server(args: Namespace) -> Iterator[RemoteServer]:
    ours = ArgumentParser(add_help=False, allow_abbrev=False)
    _add_own_arguments(ours)
    ours.add_argument("-m", "--model", "-hf", "--hf-repo")
    engine_flags = ours.parse_known_args(args.argv[1:])[1]
    if args.model and not args.url:
        with _started(args, engine_flags) as server:
            yield server
    elif engine_flags:
        raise SamebitError(
            f"{engine_flags[0]} is for a server that chat starts itself: give -m, and no --url"
        )
    else:
        with closing(remote_server(args)) as server:
            yield server


@contextmanager
def _started(args: Namespace, engine_flags: list[str]) -> Iterator[RemoteServer]:
    from rich.console import Console
    from rich.text import Text

    from ...engine.files.locate import locate_model
    from ...engine.files.mmproj import locate_mmproj
    from ..terminal.own_server import own_server

    # Any download happens here, where its progress shows.
    model = locate_model(args.model)
    flags = [*engine_flags, f"--model={model}", f"--alias={_short_name(args.model)}"]
    if args.mmproj:
        flags.append(f"--mmproj={locate_mmproj(args.mmproj)}")
    elif args.mmproj is None and not args.try_mmproj and (tower := fetch_own_tower(args.model, model)):
        flags.append(f"--try-mmproj={tower}")
    if args.model_draft:
        flags.append(f"--model-draft={locate_model(args.model_draft, head=True)}")
    with ExitStack() as running:
        with Console(stderr=True).status("Starting") as status:
            server = running.enter_context(
                own_server(flags, lambda stage: status.update(Text(stage.capitalize())))
            )
        yield server


def _short_name(model: str) -> str:
    return model.rstrip("/").rpartition("/")[2].removesuffix(".gguf")


def _only_model(conversation: Conversation, may_ask: bool) -> str | None:
    """The server's one model, or its one loaded model."""
    models = conversation.models()
    if not models:
        raise SamebitError(f"{conversation.server.root} has no model")
    for names in (list(models), [name for name, loaded in models.items() if loaded]):
        if len(names) == 1:
            return names[0]
    if may_ask:
        return None
    raise SamebitError(f"choose one of the server's models with --url and -m: {plain(', '.join(models))}")


def _answer_once(conversation: Conversation, content: MessageContent) -> int:
    from ..terminal.conversation import ChatTurn

    turn = ChatTurn("", content)
    try:
        try:
            with closing(conversation.reply(turn)) as arrivals:
                for arrival in arrivals:
                    print(plain(arrival.answer), end="", flush=True)
        finally:
            if turn.answer and not turn.answer.endswith("\n"):
                print(flush=True)
    except BrokenPipeError:  # its reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    if turn.finish == "length":
        print("samebit: the reply was cut short by --max-tokens or the context", file=sys.stderr)
    return 0
