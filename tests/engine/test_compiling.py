"""Grammars compile beside the engine's loop, no more often than needed, and only for jobs that want them."""

import threading
from contextlib import closing

import pytest
from llguidance import LLParserLimits

from samebit.engine.core import Engine
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Cancel, ConstraintSpec, Job, Submit
from samebit.engine.sampling import constraint
from samebit.engine.sampling.compiling import COPIED_CHARACTERS, LARGE_GRAMMAR, MOST_COPIES, THREADS
from samebit.engine.sampling.constraint import Constraints
from samebit.engine.verify.probes import complete


def constrained(number, padding=0):
    grammar = f'start: " w{300 + number}"' + " " * padding
    return Job(prompt=[300], max_tokens=1, constraint=ConstraintSpec(grammar=grammar))


@pytest.fixture
def engine(generated):
    options = EngineOptions(model=str(generated("tiny")), device="cpu", context=128, threads=1, draft="none")
    with closing(Engine.start(options)) as engine:
        yield engine


@pytest.fixture
def compiler(monkeypatch):
    """The real one, which notes each grammar, and takes as long as the test likes."""
    real, gate = Constraints.compile, threading.Event()
    gate.grammars, gate.least_held = [], 0

    def compile(constraints, grammar, reply):
        gate.grammars.append(grammar)
        assert len(grammar or "") < gate.least_held or gate.wait(60)
        return real(constraints, grammar, reply)

    monkeypatch.setattr(Constraints, "compile", compile)
    yield gate
    gate.set()


def drain(engine):
    outputs = []
    while engine.busy:
        outputs += engine.step().outputs
    return outputs


def test_a_stream_gets_a_token_in_every_step_while_a_grammar_compiles(engine, compiler):
    engine.handle(Submit(0, Job(prompt=[300], max_tokens=20)))
    engine.handle(Submit(1, constrained(7)))
    steps = [[(output.id, len(output.tokens)) for output in engine.step().outputs] for _ in range(20)]
    assert steps == [[(0, 1)]] * 20 and engine.busy
    compiler.set()
    assert [(output.id, output.tokens[0].id) for output in drain(engine)] == [(1, 307)]


def test_a_small_grammar_or_a_thinking_budget_does_not_wait_for_large_grammars(engine, compiler):
    compiler.least_held = LARGE_GRAMMAR
    for number in range(2, 8):
        engine.handle(Submit(number, constrained(number, LARGE_GRAMMAR)))
    budget = ConstraintSpec(thinking_end="</think>", thinking_budget=5)
    engine.handle(Submit(0, Job(prompt=[300], max_tokens=1, constraint=budget)))
    engine.handle(Submit(1, constrained(1)))
    finished = set()
    while len(finished) < 2:
        finished |= {output.id for output in engine.step().outputs if output.finish == "length"}
    assert finished == {0, 1}
    compiler.set()
    assert [output.finish for output in drain(engine)] == ["length"] * 6


@pytest.mark.parametrize(
    ("together", "padding", "copies"), [(1, 0, 1), (5, 0, 5), (20, 0, MOST_COPIES), (5, COPIED_CHARACTERS, 1)]
)
def test_a_grammar_compiles_again_only_for_replies_that_run_together(
    engine, compiler, together, padding, copies
):
    compiler.set()
    for _ in range(2):
        outputs = complete(engine, [constrained(1, padding)] * together)
        assert [output.tokens[0].id for output in outputs] == [301] * together
    assert len(compiler.grammars) == copies


def test_a_reply_that_wears_out_its_lexer_harms_no_other(engine, monkeypatch):
    monkeypatch.setattr(constraint, "LIMITS", LLParserLimits(max_lexer_states=100))
    spec = ConstraintSpec(grammar="start: /( w[0-9]{3}){99}/")
    long, short = (Job(prompt=[300], max_tokens=length, constraint=spec) for length in (99, 3))
    assert [complete(engine, [job])[0].finish for job in (short, long, short)] == [
        "length",
        "error",
        "length",
    ]


def test_grammars_of_jobs_that_have_left_are_not_begun(engine, compiler):
    for number in range(6):
        engine.handle(Submit(number, constrained(number)))
    engine.handle(Submit(6, constrained(5)))
    for number in range(6):
        engine.handle(Cancel(number))
    compiler.set()
    assert [output.finish for output in drain(engine)] == ["cancelled"] * 6 + ["length"]
    assert len(compiler.grammars) <= THREADS + 1
    assert complete(engine, [constrained(4)])[0].tokens[0].id == 304


def test_a_grammar_that_does_not_compile_fails_its_own_job(engine):
    bad = Job(prompt=[300], max_tokens=1, constraint=ConstraintSpec(grammar="start: missing"))
    assert [output.error_kind for output in complete(engine, [bad, constrained(1), bad])] == [
        "grammar",
        None,
        "grammar",
    ]
