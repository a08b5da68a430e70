"""The chat on a terminal: it reads a message or a command, and answers it."""

from __future__ import annotations

import re
from argparse import ArgumentTypeError
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from rich.console import Console
from rich.text import Text

from ...kernels.errors import SamebitError
from .conversation import ChatTurn, Conversation
from .editor import keys_unechoed, new_editor
from .images import ChatImages, typed_path
from .markdown import THEME
from .reply_view import ReplyView
from .text import mended, plain

COMMAND = re.compile(r"/([a-z]+|\?)(?:\s+(.*))?", re.DOTALL | re.IGNORECASE)  # "/etc/hosts is ..." is none
SYNONYMS = {"?": "help", "bye": "exit", "quit": "exit", "new": "clear", "models": "model"}
KEYS = """
Enter sends, and Alt-Enter starts a new line. Up and Ctrl-R find earlier messages.
To show an image, name its file in the message, drop it here, or paste it with Ctrl-V.
Ctrl-C stops a reply, and Ctrl-D leaves."""


class InteractiveChat:
    def __init__(
        self,
        conversation: Conversation,
        settings: Mapping[str, Callable[[str], float]],
        show_thinking: bool,
        keep_history: bool,
    ) -> None:
        """`settings` are the fields that /set changes, each with its parser."""
        self._conversation, self._settings, self._show_thinking = conversation, settings, show_thinking
        self._console = Console(theme=THEME)
        self._commands: dict[str, tuple[Callable[[str], None], str, str]] = {
            "clear": (self._clear, "", "start a new conversation"),
            "retry": (self._retry, "", "answer the last message again"),
            "undo": (self._undo, "", "take the last message back, to edit it"),
            "image": (self._image, "FILE", "put an image into the next message"),
            "system": (self._system, "[TEXT|off]", "show or change the system prompt"),
            "model": (self._model, "[NAME|NUMBER]", "list the server's models, or change to one"),
            "think": (self._think, "on|off|show|hide", "whether the model thinks, and whether that is shown"),
            "set": (self._set, "[NAME VALUE]", "show or change sampling; VALUE may be default"),
            "help": (self._help, "", "show this"),
            "exit": (self._exit, "", "leave"),
        }
        words = [*(f"/{name}" for name in self._commands), *(f"/set {name}" for name in settings)]
        self._images = ChatImages(conversation.sees, self._note)
        self._editor = new_editor(words, keep_history, self._images.hold_clipboard)
        self._unanswered: str | None = None  # the last message, if it is in no turn
        self._draft = ""  # what the next prompt starts with

    def run(self, images: Sequence[Path] = ()) -> None:
        """The first message starts with `images`."""
        self._draft = "".join(map(self._images.hold_file, images))
        if model := self._conversation.fields["model"]:
            self._note(f"Chatting with {model}. /help lists the commands, and Ctrl-D leaves.")
        else:
            self._model("")
        while True:
            try:
                draft, self._draft = self._draft, ""
                self._console.print()
                self._handle(mended(self._editor.prompt(default=draft)))
            except KeyboardInterrupt:
                if not self._editor.default_buffer.text:
                    self._note("Ctrl-D or /exit leaves.")
            except EOFError:
                return
            except SamebitError as error:
                self._note(f"Error: {error}", "red")

    def _handle(self, line: str) -> None:
        if command := COMMAND.fullmatch(line.rstrip()):
            name = SYNONYMS.get(command[1].lower(), command[1].lower())
            if name not in self._commands:
                raise SamebitError(f"there is no /{name}; see /help. A space before it sends it as a message")
            self._commands[name][0](command[2] or "")
        elif line.strip():
            self._ask(line.removeprefix(" ") if line.startswith(" /") else line)

    def _ask(self, question: str, replacing: ChatTurn | None = None) -> None:
        """A reply that is cut short is kept as far as it came. Without one, the message stays unanswered."""
        turn, conversation = ChatTurn(question, question), self._conversation
        self._console.print()
        try:
            turn.content = replacing.content if replacing else self._images.content(question)
            with (
                keys_unechoed(),
                ReplyView(self._console, self._show_thinking) as view,
                closing(conversation.reply(turn)) as arrivals,
            ):
                for arrival in arrivals:
                    view.show(arrival)
        except KeyboardInterrupt:
            pass
        except SamebitError:
            self._draft = "" if turn.answer or replacing else question
            raise
        finally:
            kept = turn if turn.answer or turn.finish else replacing
            conversation.turns += [kept] if kept else []
            self._unanswered = None if kept else question
        self._note("\n" + _summary(turn))

    def _note(self, text: str, style: str = "dim") -> None:
        self._console.print(Text(plain(text), style))

    def _clear(self, _: str) -> None:
        self._conversation.turns.clear()
        self._unanswered = None
        self._note("This is a new conversation.")

    def _take_back(self) -> tuple[str, ChatTurn | None]:
        question, self._unanswered = self._unanswered, None
        if question is not None:
            return question, None
        if not self._conversation.turns:
            raise SamebitError("there is no message yet")
        turn = self._conversation.turns.pop()
        return turn.question, turn

    def _retry(self, _: str) -> None:
        self._ask(*self._take_back())

    def _undo(self, _: str) -> None:
        self._draft = self._take_back()[0]

    def _image(self, name: str) -> None:
        if not name:
            raise SamebitError("/image takes the name of a file")
        self._draft = self._images.hold_file(typed_path(name))

    def _system(self, text: str) -> None:
        if text:
            self._conversation.system = None if text.lower() == "off" else text
        system = self._conversation.system
        self._note(f"The system prompt is: {system}" if system else "There is no system prompt.")

    def _model(self, wanted: str) -> None:
        models, fields = self._conversation.models(), self._conversation.fields
        if not wanted:
            for number, (name, loaded) in enumerate(models.items(), 1):
                self._note(
                    f"{'*' if name == fields['model'] else ' '} {number}. {name}{' (loaded)' * loaded}", ""
                )
            self._note("/model NAME or /model NUMBER chooses one.")
            return
        known = {str(number): name for number, name in enumerate(models, 1)}
        known |= {name.lower(): name for name in models} | {name: name for name in models}
        if not (chosen := known.get(wanted) or known.get(wanted.lower())):
            raise SamebitError(f"the server has no model {wanted}; it has {', '.join(models) or 'none'}")
        fields["model"] = chosen
        self._note(f"Chatting with {chosen}.")

    def _think(self, word: str) -> None:
        match word := word.lower():
            case "on" | "off":
                self._conversation.fields["enable_thinking"] = word == "on"
                self._note(f"Thinking is {word}.")
            case "show" | "hide":
                self._show_thinking = word == "show"
                self._note(f"Thinking is {'shown' if self._show_thinking else 'hidden'}.")
            case _:
                raise SamebitError("/think takes on, off, show or hide")

    def _set(self, words: str) -> None:
        fields, shown = self._conversation.fields, list(self._settings)
        if words:
            name, *value = words.lower().replace("=", " ").split() or [""]
            name = name.replace("-", "_")
            if name not in self._settings or len(value) != 1:
                raise SamebitError(f"/set takes a value after one of {', '.join(self._settings)}")
            try:
                fields[name], shown = None if value == ["default"] else self._settings[name](*value), [name]
            except ArgumentTypeError as error:
                raise SamebitError(f"{name}: {error}") from None
        for name in shown:
            self._note(f"{name:<18}{'default' if fields[name] is None else fields[name]}")

    def _help(self, _: str) -> None:
        for name, (_handler, takes, purpose) in self._commands.items():
            self._note(f"{f'/{name} {takes}':<25}{purpose}", "")
        self._note(KEYS)

    def _exit(self, _: str) -> None:
        raise EOFError


def _summary(turn: ChatTurn) -> str:
    if not turn.finish:
        return "Stopped." if turn.answer else "Stopped before any answer. /retry asks again."
    timings = {name: value or 0 for name, value in turn.timings.items()}
    parts = []
    if tokens := timings.get("predicted_n"):
        parts.append(f"{tokens:.0f} tokens at {timings.get('predicted_per_second', 0):.1f} tok/s")
    if cached := timings.get("cache_n"):
        parts.append(f"{cached:.0f} cached")
    if drafted := timings.get("draft_n"):
        parts.append(f"{timings.get('draft_n_accepted', 0):.0f} of {drafted:.0f} drafts accepted")
    if turn.finish == "length":
        parts.append("cut short by max_tokens or the context")
    return ", ".join(parts)
