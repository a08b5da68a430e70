"""The cases that are predicted, and the launches and host time that each is made of."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

from tests.rocm.cost.constants import (
    CENTRAL,
    HOST_SECONDS,
    HOST_SECONDS_WITH_COPIES,
    HOST_SECONDS_WITH_DRAFTS,
)
from tests.rocm.cost.steps import Steps

DECODE_CONTEXT = 2048  # tokens behind each sequence
DRAFTS, ACCEPTANCE = 3, 0.7  # a draft's chance, if the one before it was accepted
ACCEPTED = sum(ACCEPTANCE**depth for depth in range(1, DRAFTS + 1))
STRETCH = 16384  # of a prompt. Cost grows evenly with depth, so the middle step stands for the others


@dataclass(frozen=True)
class Prediction:
    tokens: float
    launches: list
    host_seconds: float = 0

    def seconds_by_bound(self, constants=CENTRAL):
        total = Counter(host=self.host_seconds)
        for each in self.launches:
            for bound, seconds in each.survey.seconds_by_bound(constants).items():
                total[bound] += each.times * seconds
        return total

    def seconds(self, constants=CENTRAL):
        return self.seconds_by_bound(constants).total()

    def rate(self, constants=CENTRAL):
        return self.tokens / self.seconds(constants)


def _repeated(launches, times):
    return [replace(each, times=times) for each in launches]


def _host(sequences, with_one, with_32):
    return with_one + (with_32 - with_one) * (sequences - 1) / 31


def decode(steps_for, clients):
    return Prediction(
        clients, steps_for("none").decode(clients, DECODE_CONTEXT), _host(clients, *HOST_SECONDS)
    )


def decode_with_drafts(steps_for, clients):
    steps = steps_for("mtp")
    launches = _repeated(steps.draft(clients, DECODE_CONTEXT), DRAFTS)
    launches += steps.decode(clients, DECODE_CONTEXT, DRAFTS, replay=round(ACCEPTED))
    return Prediction(clients * (1 + ACCEPTED), launches, _host(clients, *HOST_SECONDS_WITH_DRAFTS))


def prefill(steps_for, tokens):
    steps, stretch = steps_for("none"), min(tokens, STRETCH)
    rows, launches = min(steps.limits.batch_tokens, tokens), []
    for first in range(0, tokens, stretch):
        launches += _repeated(steps.prefill(rows, first + (stretch - rows) // 2), stretch / rows)
    return Prediction(tokens, launches, tokens / rows * _host(1, *HOST_SECONDS))


def verify(steps_for, rows):
    """One sequence's step of a token and its copied drafts, all of which are accepted."""
    steps, drafts = steps_for("ngram"), rows - 1
    logged = drafts if drafts <= steps.limits.logged_rows else 0
    launches = steps.decode(1, DECODE_CONTEXT, drafts, replay=logged) + steps.catch_up(drafts, DECODE_CONTEXT)
    return Prediction(rows, launches, HOST_SECONDS_WITH_COPIES)


CASES = {
    "decode": partial(decode, clients=1),
    "mtp": partial(decode_with_drafts, clients=1),
    "8-clients": partial(decode, clients=8),
    "8-clients-mtp": partial(decode_with_drafts, clients=8),
    "prefill-4k": partial(prefill, tokens=4096),
    "prefill-32k": partial(prefill, tokens=32768),
    **{f"verify-{rows}": partial(verify, rows=rows) for rows in (1, 2, 4, 8, 16, 24, 32)},
}
_USUAL = ("decode", "mtp", "8-clients", "prefill-4k", "prefill-32k")
PUBLISHED = {"4b": _USUAL, "27b": (*_USUAL[:3], "8-clients-mtp", *_USUAL[3:]), "35b-a3b": _USUAL}


def usual_cases(shape):
    return PUBLISHED.get(shape) or [case for case in _USUAL if case != "mtp"]  # not every shape has the head


def predict(surveyor, shape, case, routing="even", batch_tokens=None):
    return CASES[case](lambda draft: Steps(surveyor, shape, draft, routing, batch_tokens))
