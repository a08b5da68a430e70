"""Finds where a bare value ends.

A tag in a value may be its own text, or its end in a call with a slip. A value ends at a `</parameter>`
that no `<parameter=` inside it opened, and that more markup follows. Failing that, it ended at the first
place where it could have. Text after such a place waits until this is known.
"""

from __future__ import annotations

from typing import Literal

from ..parsing.markers import Sink
from ..parsing.scanner import Scanner
from .tags import CallTags, Tag

Run = list[tuple[str, Tag]]  # closing tags, each with the white space before it
Follower = Literal["end", "parameter", "call", "text"]  # what comes after such a run


class BareValue:
    """The text of a value, and the place where it may have ended."""

    def __init__(self, scanner: Scanner, outer: CallTags, sink: Sink) -> None:
        self._scanner, self._outer, self._sink = scanner, outer, sink
        self._held: list[str] | None = None  # all that was read after that place
        self._firm = False  # markup follows that place, and not text
        self._open = 0  # parameters that the value's own text has opened
        self._whole = True
        self.quotes_call = False  # its own text has opened a function
        self.call_may_have_ended = False

    @property
    def waiting(self) -> bool:
        return self._held is not None

    def feed(self, text: str) -> None:
        if self._held is None:
            self._sink(text)
        else:
            self._held.append(text)

    def may_end(self, firm: bool) -> None:
        if self._held is None or (firm and not self._firm):
            self._move_place()
            self._firm = firm

    def end(self) -> bool:
        self._scanner.unread("".join(self._held or ()))
        return self._whole

    def opened(self, lead: str, tag: Tag, may_be_next: bool = False) -> None:
        """Takes an opening tag, which may be that of the call's next parameter."""
        if may_be_next and not self.quotes_call:
            self.may_end(firm=True)
        self.feed(lead + tag.text)
        self.quotes_call |= tag.opens("function")
        own_kind = tag.text.startswith(self._outer.parameter_starts)
        self._open += may_be_next or (own_kind and not tag.text.endswith("/>"))

    def closed(self, run: Run, follower: Follower) -> bool:
        """Takes a run of closing tags, and says whether the value surely ends in it."""
        if len(run) == 1 and not run[0][1].closing and follower == "text":
            self.opened(*run[0])
            return False
        exact = [at for at, (_, tag) in enumerate(run) if tag.text == self._outer.parameter_end]
        inner, own = exact[: self._open], exact[self._open :]
        self._open -= len(inner)
        place = _first_of_repeats(run, own, bool(self._outer.frame)) if own else inner[-1] if inner else 0
        ends_call = any(tag.ends_call for _, tag in run[place:])
        closes_all = any(tag.is_closer for _, tag in run[place:])
        self.feed(_text(run[:place]))
        sure = bool(own) and follower != "text" and (not self.waiting or ends_call or follower == "parameter")
        if sure:
            self._move_place()
        elif follower != "text" or (exact and closes_all and not self.quotes_call):
            self.may_end(firm=True)
        elif closes_all or ("\n" in run[place][0] and (own or ends_call)):
            self.may_end(firm=bool(own))
        if not self._held and run[place][1].kind == "stump":
            self._whole = not self._scanner.cut_short
        self.call_may_have_ended |= self.waiting and ends_call and not self.quotes_call
        # Of the white space before a tag, at most one line break is framing.
        space, tag = run[place]
        framing = "" if tag.kind == "parameter" and not self._outer.frame else "\n"
        if self._held == [] and (blank := space.removesuffix(framing)):
            self._sink(blank)
            space = space[len(blank) :]
        self.feed(space + tag.text + _text(run[place + 1 :]))
        return sure

    def _move_place(self) -> None:
        if self._held:
            self._sink("".join(self._held))
        self._held = []


def _first_of_repeats(run: Run, own: list[int], framed: bool) -> int:
    """The last of these closers ends the value, unless it only repeats the one before it."""
    at = len(own) - 1
    while at and own[at - 1] == own[at] - 1:
        if framed and "\n" not in run[own[at - 1]][0] and "\n" in run[own[at]][0]:
            break
        at -= 1
    return own[at]


def _text(run: Run) -> str:
    return "".join(space + tag.text for space, tag in run)
