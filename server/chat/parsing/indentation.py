"""Ends a completion where its lines stop being indented."""


class Indentation:
    """Passes text on until a line after the first is indented by fewer than `least` spaces or tabs.

    That line's own indentation still passes, so nothing is held back. An empty line is such a line.
    """

    def __init__(self, least: int) -> None:
        self._least = least
        self._missing = 0  # from the current line's indentation
        self.broken = False

    def feed(self, text: str) -> str:
        for at, character in enumerate(text if self._least else ""):
            if not self._missing:
                self._missing = self._least if character == "\n" else 0
            elif character in " \t":
                self._missing -= 1
            else:
                self.broken = True
                return text[:at]
        return text
