"""Surveys of made-up steps, for a model of real shape."""

import tempfile
from functools import cache
from pathlib import Path

from samebit.engine.cache.allocator import pages_for
from samebit.engine.files.synthetic import write_header_only
from samebit.engine.options import EngineOptions
from samebit.engine.startup.opening import open_model
from tests.gpu.steps import MadeUpSteps

CONTEXT = 32768 + 2048  # the pages that are set aside, in tokens
MOST_SEQUENCES = 32


@cache
def _model(shape):
    with tempfile.TemporaryDirectory() as folder:
        write_header_only(shape, path := Path(folder) / "model.gguf")
        return open_model(EngineOptions(model=str(path)), refuse_zeros=False)


class Steps:
    """Each method gives the launches of one plan, with their surveys."""

    def __init__(self, surveyor, shape, draft, routing, batch_tokens=None):
        self._surveyor, self._routing = surveyor, routing
        options = EngineOptions(model=shape, draft=draft, batch_tokens=batch_tokens)
        self._steps = MadeUpSteps(_model(shape), options, "rocm", pages_for(CONTEXT), MOST_SEQUENCES)
        self.limits = self._steps.limits

    def _survey(self, step):
        states = [pool.whole.region for pool in self._steps.pools]
        return self._surveyor.survey(*step, self._routing, states) if step else []

    def prefill(self, rows, start):
        return self._survey(self._steps.prefill(rows, start))

    def decode(self, sequences, start, drafts=0, replay=0):
        return self._survey(self._steps.decode(sequences, start, drafts, replay))

    def draft(self, sequences, start):
        return self._survey(self._steps.draft(sequences, start))

    def catch_up(self, rows, start):
        return self._survey(self._steps.catch_up(rows, start))
