"""Runs a command on a pseudo-terminal, and shows its output as a terminal would."""

import os
import select
import signal
import subprocess
import termios
import time

import pyte

from tests.serving.servers import PATIENCE, SAMEBIT

ENTER, UP, LEFT, ALT_ENTER, CTRL_C, CTRL_D = "\r", "\x1b[A", "\x1b[D", "\x1b\r", "\x03", "\x04"
PLAIN_ENVIRONMENT = ("COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR", "SAMEBIT_API_KEY")


class ScrollingScreen(pyte.Screen):
    def __init__(self, columns, lines, answer):
        super().__init__(columns, lines)
        self.scrolled, self.write_process_input = [], answer

    def row(self, y):
        return "".join(self.buffer[y][x].data for x in range(self.columns)).rstrip()

    def index(self):
        if self.cursor.y == self.lines - 1:
            self.scrolled.append(self.row(0))
        super().index()


def as_a_shell_starts_it(terminal):
    os.login_tty(terminal)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # tests that run in the background inherit it as ignored


class Terminal:
    def __init__(self, *words, columns=80, lines=24, **variables):
        self.fd, theirs = os.openpty()
        termios.tcsetwinsize(self.fd, (lines, columns))
        self.first_modes = termios.tcgetattr(self.fd)
        self.screen = ScrollingScreen(columns, lines, self.type)
        self._stream, self.raw = pyte.ByteStream(self.screen), b""
        kept = {name: value for name, value in os.environ.items() if name not in PLAIN_ENVIRONMENT}
        self.process = subprocess.Popen(
            [SAMEBIT, *map(str, words)],
            env=kept | {"TERM": "xterm-256color", "LC_ALL": "C.UTF-8"} | variables,
            pass_fds=[theirs],
            preexec_fn=lambda: as_a_shell_starts_it(theirs),
        )
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.fd)
        if failure:
            print(self.text)

    @property
    def text(self):
        """With what has scrolled off the top."""
        return "\n".join([*self.screen.scrolled, *map(self.screen.row, range(self.screen.lines))]).rstrip()

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def _read(self):
        """False once the command has closed the terminal."""
        while select.select([self.fd], [], [], 0.05)[0]:
            try:
                data = os.read(self.fd, 2**16)
            except OSError:
                return False
            self.raw += data
            self._stream.feed(data)
        return True

    def wait_for(self, condition):
        """`condition` is text to appear, or a function of the text."""
        deadline = time.monotonic() + PATIENCE / 4
        while True:
            is_open = self._read()
            if condition(self.text) if callable(condition) else condition in self.text:
                return self.text
            assert is_open and time.monotonic() < deadline, f"{condition!r} did not appear"

    def at_prompt(self, holding=""):
        return self.wait_for(lambda text: text.rpartition("\n")[2] == f"> {holding}".rstrip())

    def enter(self, keys, holding=""):
        """Sends a line, and gives what appeared before the next prompt."""
        before = self.text.count("\n")
        self.type(keys + ENTER)
        self.wait_for(lambda text: text.count("\n") > before + 1)
        return "\n".join(self.at_prompt(holding).split("\n")[before + 1 : -1]).strip("\n")

    def status(self):
        while self._read():
            pass
        return self.process.wait(PATIENCE)
