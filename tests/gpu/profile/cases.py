"""The cases of a command line, and the plans that each is made of."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from samebit.engine.cache.allocator import pages_for
from samebit.engine.options import EngineOptions
from samebit.engine.startup.limits import DEFAULT_PARALLEL
from samebit.engine.startup.step_sizes import USUAL_TOKENS
from samebit.kernels.gpu.launch import Gpu
from samebit.kernels.gpu.lowering import lower
from samebit.kernels.table import BUCKETS
from tests.gpu.steps import MadeUpSteps, Step

DECODE_CONTEXT, LEAST_CTX_SIZE = 256, 34816
DRAFTS, ACCEPTED = 3, 2
_CASE = re.compile(r"(?:(?:([1-9]\d*)x)?(decode|mtp)|prefill([1-9]\d*)?)(?:@(\d+)(k?))?")


@dataclass(frozen=True)
class Case:
    name: str
    kind: str
    clients: int
    rows: int  # of each client
    context: int

    @staticmethod
    def named(name, device_kind):
        if not (match := _CASE.fullmatch(name)):
            raise ValueError(f"{name} is no shape, and no case such as decode, 8xmtp@8k or prefill512@16k")
        clients, kind, rows = int(match[1] or 1), match[2] or "prefill", match[3]
        rows = {"decode": 1, "mtp": 1 + DRAFTS, "prefill": int(rows or USUAL_TOKENS[device_kind])}[kind]
        if clients * rows > BUCKETS[-1]:
            raise ValueError(f"{name} has more than {BUCKETS[-1]} rows")
        context = int(match[4]) << 10 * bool(match[5]) if match[4] else DECODE_CONTEXT * (kind != "prefill")
        return Case(name, kind, clients, rows, context)

    @property
    def end(self):
        return self.context + self.rows


def matches(launch, only):
    """`only` has alternatives between commas. One matches if the launch's description has all its words."""
    text = f"{launch.kernel.source} {launch.kernel.label} {launch.choice or ''}".lower()
    return any(all(word in text for word in words.split()) for words in only.lower().split(","))


@dataclass
class Subject:
    """One plan, in the launch shapes that are to be timed."""

    title: str
    step: Step
    steps: MadeUpSteps
    gpu: Gpu
    only: str

    def lowered(self, choices):
        return lower(self.gpu, self.step.program, choices) if any(choices.values()) else self.default

    @cached_property
    def default(self):
        return lower(self.gpu, self.step.program, {})

    @cached_property
    def choices(self):
        """How many candidates each has."""
        keys = {launch.choice for launch in self.default.launches if matches(launch, self.only)}
        return {key: count for key, count in self.default.candidates.items() if count > 1 and key in keys}

    def rounds(self, choice, all_choices):
        """In round r, every choice that has a candidate r takes it."""
        numbers = range(max(self.choices.values(), default=1)) if all_choices else [choice]
        return [self.lowered(dict.fromkeys(self.choices, number)) for number in numbers]


def _made_up_steps(model, draft, cases, device_kind):
    clients, end = max(case.clients for case in cases), max(case.end for case in cases)
    options = EngineOptions(
        model="generated",
        draft=draft,
        context=max(end, LEAST_CTX_SIZE),
        parallel=max(clients, DEFAULT_PARALLEL),
        batch_tokens=max(USUAL_TOKENS[device_kind], *(case.clients * case.rows for case in cases)),
    )
    pages = max(case.clients * pages_for(case.end) for case in cases)
    return MadeUpSteps(model, options, device_kind, pages, clients)


def _plans(steps, case):
    if case.kind == "prefill":
        return {"": steps.prefill(case.rows, case.context)}
    if case.kind == "decode":
        return {"": steps.decode(case.clients, case.context)}
    return {
        " verify": steps.decode(case.clients, case.context, DRAFTS, ACCEPTED),
        f" draft (one of {DRAFTS})": steps.draft(case.clients, case.context),
    }


def subjects(shape, model, cases, device_kind, gpu, only):
    """A model with no MTP head leaves out the cases that need one."""
    found = []
    for draft in ("none", "mtp") if model.has_mtp else ("none",):
        if not (group := [case for case in cases if (case.kind == "mtp") == (draft == "mtp")]):
            continue
        steps = _made_up_steps(model, draft, group, device_kind)
        for case in group:
            for part, step in _plans(steps, case).items():
                host = step.host
                host.rows["token"] = np.random.default_rng(0).permutation(BUCKETS[-1])[: len(host.rows)]
                host.rows["token"] %= model.config.vocabulary
                host.wanted_counts[:] = host.counts
                found.append(Subject(f"{shape} {case.name}{part}", step, steps, gpu, only))
    return found
