"""Where messages are typed: line editing, completion of commands, and the lines of earlier chats."""

from __future__ import annotations

import sys
import termios
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.history import FileHistory, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.shortcuts import CompleteStyle

from ...kernels.errors import SamebitError
from ...kernels.storage import cache_dir
from .text import mended, plain

HISTORY_FILE = "chat-history.1"  # in prompt-toolkit's format; another would take the next number
LOCAL_MODES = 3  # their place among a terminal's attributes


class _PrivateHistory(FileHistory):
    """A cache that cannot be used costs only the history."""

    def load_history_strings(self) -> Iterable[str]:
        with suppress(OSError):
            return super().load_history_strings()
        return ()

    def store_string(self, string: str) -> None:
        path = Path(str(self.filename))
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(0o600)
            super().store_string(mended(string))


def new_editor(commands: list[str], keep_history: bool, paste_image: Callable[[], str]) -> PromptSession[str]:
    """`paste_image` takes the clipboard's, which a terminal cannot paste, and gives its label."""
    keys = KeyBindings()

    @keys.add("escape", "enter")
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    @keys.add("c-v")
    def paste(event: KeyPressEvent) -> None:
        try:
            event.current_buffer.insert_text(paste_image())
        except SamebitError as error:
            run_in_terminal(partial(print, plain(f"Error: {error}")))

    return PromptSession(
        [("bold", "> ")],
        history=_PrivateHistory(cache_dir() / HISTORY_FILE) if keep_history else InMemoryHistory(),
        key_bindings=keys,
        completer=WordCompleter(commands, sentence=True),
        complete_style=CompleteStyle.READLINE_LIKE,
        enable_suspend=True,
    )


@contextmanager
def keys_unechoed() -> Iterator[None]:
    """Keys pressed during a reply wait for the next prompt, and do not garble what is being drawn."""
    before = termios.tcgetattr(sys.stdin)
    quiet = list(before)
    quiet[LOCAL_MODES] &= ~(termios.ECHO | termios.ICANON)
    quiet[LOCAL_MODES] |= termios.NOFLSH  # or Ctrl-C would discard output, perhaps half an escape sequence
    termios.tcsetattr(sys.stdin, termios.TCSANOW, quiet)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSANOW, before)
