"""An engine that recites the token ids in the JSON file that RECITAL names, at RECITAL_RATE a second."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

from samebit.engine.protocol import Output, Token
from tests.serving import scripted_engine

MODULE = "tests.page.reciting_engine"


class Recital(scripted_engine.Sequence):
    def __init__(self, submit):
        super().__init__(submit)
        self._left = json.loads(Path(os.environ["RECITAL"]).read_text())[::-1]

    def advance(self, rows):
        time.sleep(1 / float(os.environ["RECITAL_RATE"]))
        output = Output(
            self.id, [Token(self._left.pop(), -1.0, 1.0)], finish=None if self._left else "length"
        )
        if not self.computed:
            output.cached, output.computed = 0, len(self.job.prompt)
        self.computed += 1
        return output


if __name__ == "__main__":
    scripted_engine.Sequence = Recital
    with suppress(ConnectionError):
        scripted_engine.main()
