"""Reads a string that stands between two marks, with nothing in it escaped.

A mark inside it may be its own text, as when it quotes a call, and its closing mark may be lost. It ends at a
mark that none inside it opened, and that the call goes on after. Failing that, it ended at the first place
where it could have. Text after such a place waits until this is known.
"""

from __future__ import annotations

from dataclasses import dataclass

from .loose_json import Ending
from .markers import Markers, Sink
from .scanner import Parse, Scanner

BEFORE_A_VALUE = frozenset(":[{,")


@dataclass(frozen=True)
class RawStrings:
    mark: str
    misspelt: tuple[str, ...]
    follows: Ending  # whether what comes next may follow a string
    left: Ending  # whether it does so even with no mark before it
    exact: bool  # a grammar held the text, so the first mark ends it

    def opening(self, scanner: Scanner) -> Parse[str | None]:
        return scanner.match(self.mark, *self.misspelt)

    def pass_rest(self, scanner: Scanner, sink: Sink) -> Parse[bool]:
        """Passes on what follows the opening mark. False if a limit cut it."""
        if not self.exact:
            yield from scanner.attempt(self._doubled(scanner, closing=False))
        held: list[str] | None = None
        last, inner = "", False  # the last character; whether the text has opened a string of its own

        def feed(text: str) -> None:
            nonlocal last
            last = text[-1]
            (sink if held is None else held.append)(text)

        pauses = Markers(self.mark[0], '"', ",", "}")
        while (yield from scanner.until(pauses, feed)):
            if (yield from scanner.cut_in(self.mark)):
                return False
            mark = yield from scanner.match(self.mark)
            if mark:
                may_end = self.exact or (yield from scanner.look_ahead(self.follows(scanner)))
                if not (may_end or inner or last in BEFORE_A_VALUE):
                    may_end = yield from scanner.attempt(self._doubled(scanner, closing=True))
                if may_end and not inner:
                    sink("".join(held or ()))
                    return True
                inner = not inner and last in BEFORE_A_VALUE
            else:
                may_end = not self.exact and (yield from scanner.look_ahead(self._left_loosely(scanner)))
            if may_end and held is None:
                held = []
            feed(mark or (yield from scanner.character()))
            if held and not scanner.can_backtrack:
                break
        if (yield from scanner.at_cut()):
            return False
        if held:
            scanner.unread("".join(held))
            yield from scanner.match(self.mark, *self.misspelt, '"')
        return True

    def _doubled(self, scanner: Scanner, closing: bool) -> Parse[bool]:
        """Whether a second mark only repeats the one that opened the string, or that closed it."""
        if not (yield from scanner.match(self.mark)):
            return False
        return (yield from scanner.look_ahead(self.follows(scanner))) == closing

    def _left_loosely(self, scanner: Scanner) -> Parse[bool]:
        if (yield from scanner.match(*self.misspelt)):
            return (yield from self.follows(scanner))
        yield from scanner.match('"')
        return (yield from self.left(scanner))
