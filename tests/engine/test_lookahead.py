"""What the host does while the device is idle, by the order of calls; and that no reply shows it."""

import socket
from contextlib import closing

import numpy as np
import pytest
from msgspec.structs import replace

from samebit.engine.core import Engine
from samebit.engine.drafters.matches import Matcher
from samebit.engine.options import EngineOptions
from samebit.engine.process import Channel
from samebit.engine.protocol import Cancel, ConstraintSpec, Job, JobError, Output, Sampling, Submit, frame
from samebit.engine.sampling.constraint import Constraint
from samebit.engine.sampling.penalties import Penalties
from samebit.engine.step.admission import Admission
from samebit.engine.step.batcher import Batcher
from samebit.engine.step.commit import Commit
from samebit.engine.step.tables import TableWriter
from samebit.engine.verify.probes import complete, merge
from samebit.kernels.devices import open_backend
from samebit.server.chat.grammar.reply import reply_grammar
from samebit.server.chat.request import OutputFormat
from tests.engine.disk_folders import private_cache
from tests.engine.wrapping import Intercepted

WARM = Sampling(temperature=0.3, seed=1)
WORDS = ConstraintSpec(grammar="start: /( w[0-9]{3}){90}/")
HOST_WORK = (
    (Batcher, "pack"),
    (TableWriter, "add_rows"),
    (Commit, "take"),
    (Admission, "advance"),
    (Penalties, "rows"),
    (Constraint, "walk"),
    (Constraint, "count_approved"),
    (Constraint, "correct"),
)


class Recording(Intercepted):
    def __init__(self, backend):
        self.calls = []
        super().__init__(backend, lambda *_: self.calls.append("run"))

    def write(self, buffer, data):
        self.calls.append("write")
        self._backend.write(buffer, data)

    def fetch(self, buffer):
        fetched = self._backend.fetch(buffer)
        return lambda: self.calls.append(f"wait for {buffer.region.name}") or fetched()

    def idle_spells(self):
        """The calls between each wait for a step's results and the next run."""
        spells = " / ".join(self.calls).split("wait for results / ")[1:]
        return [spell.split(" / run")[0] for spell in spells if " / run" in spell]


def quiet():
    return True


def jobs_of(count, length=70, **fields):
    """Their replies cross the end of a page."""
    prompts = (np.random.default_rng(seed).integers(300, 900, 30 + seed).tolist() for seed in range(count))
    return [Job(prompt=prompt, max_tokens=length, **{"sampling": WARM, **fields}) for prompt in prompts]


def serve(engine, jobs, undisturbed, meanwhile=lambda: None):
    totals = [Output(index) for index in range(len(jobs))]
    for index, job in enumerate(jobs):
        engine.handle(Submit(index, job))
    while engine.busy:
        for output in engine.step(meanwhile, undisturbed).outputs:
            merge(totals[output.id], [output])
        engine.admission.check_integrity()
    return totals


@pytest.fixture(scope="module")
def options(generated, device):
    sizes = {"context": 256, "parallel": 8, "batch_tokens": 64, "draft": "mtp", "draft_max": 3}
    return EngineOptions(model=str(generated("tiny", True)), device=device, threads=1, **sizes)


@pytest.fixture(scope="module")
def shared_engine(options):
    with closing(Engine.start(options, Recording(open_backend(options.device, 1)))) as engine:
        yield engine


@pytest.fixture
def engine(shared_engine, monkeypatch):
    """It always drafts three tokens, copies nothing, and notes the host's work among the backend's calls."""
    calls = shared_engine.backend.calls

    def noted(name, work):
        return lambda *arguments: calls.append(name) or work(*arguments)

    for owner, name in HOST_WORK:
        monkeypatch.setattr(owner, name, noted(name, getattr(owner, name)))
    shared_engine.drafting = shared_engine.drafting.fixed_at(3)
    shared_engine.cache.drop_idle()
    calls.clear()
    return shared_engine


@pytest.mark.parametrize(
    ("clients", "depth", "fields", "hidden"),
    [
        (1, 0, {}, "take"),
        (1, 3, {}, "take"),
        (8, 3, {}, "take"),
        (2, 3, {"sampling": replace(WARM, presence_penalty=1.5)}, "rows"),
        (2, 3, {"constraint": WORDS}, "walk"),
    ],
    ids=["plain", "mtp", "8 clients", "penalties", "grammar"],
)
def test_between_decoding_steps_the_device_waits_for_one_upload(engine, clients, depth, fields, hidden):
    engine.drafting, calls = engine.drafting.fixed_at(depth), engine.backend.calls
    for index, job in enumerate(jobs_of(clients, 200, **fields)):
        engine.handle(Submit(index, job))
    while sum(sequence.decoding for sequence in engine.admission.running) < clients:
        engine.step()
    calls.clear()
    for _ in range(6):
        engine.step(lambda: calls.append("report"), quiet)
    assert engine.backend.idle_spells() == ["write"] * 6
    assert calls.count("report") == 6 and calls.count(hidden) == 6 * clients
    for index in range(clients):
        engine.handle(Cancel(index))
    assert [output.finish for output in engine.step(undisturbed=quiet).outputs] == ["cancelled"] * clients
    assert not engine.busy


def test_a_model_that_keeps_to_its_grammar_gets_no_masks(engine):
    words = ConstraintSpec(grammar=reply_grammar(OutputFormat("regex", "(?s:.){9999}", "")))
    obedient = replace(WARM, logit_bias=tuple((token, 50.0) for token in range(300, 700)))
    serve(engine, jobs_of(1, 40, constraint=words, sampling=obedient), quiet)
    assert {"walk", "correct"}.isdisjoint(engine.backend.calls)
    assert engine.backend.idle_spells()[1:7] == ["count_approved / write"] * 6


@pytest.mark.parametrize("pattern", ["( w[3-8][0-9]{2}){99}", "( w[0-9]+){30}", "[a-c]{99}"])
def test_choices_that_are_checked_afterwards_have_the_bits_of_masked_ones(engine, monkeypatch, pattern):
    bound = ConstraintSpec(grammar=reply_grammar(OutputFormat("regex", pattern, "")))
    samplings = [
        *(Sampling(temperature=temperature, seed=3) for temperature in (0, 0.3, 1)),
        Sampling(top_k=3, presence_penalty=1),
        replace(WARM, repeat_penalty=1.3),
        *(Sampling(temperature=2, **filter) for filter in ({"top_k": 3}, {"top_p": 0.3}, {"min_p": 0.5})),
    ]
    jobs = jobs_of(len(samplings), 50, constraint=bound, top_logprobs=2, use_cache=False)
    jobs = [replace(job, sampling=sampling) for job, sampling in zip(jobs, samplings, strict=True)]
    checked = serve(engine, jobs, quiet)
    assert {"walk", "correct"} <= set(engine.backend.calls)
    monkeypatch.setattr(Constraint, "trusted", False)
    assert [each.tokens for each in checked] == [complete(engine, [job])[0].tokens for job in jobs]
    assert all(each.finish == "length" for each in checked)


@pytest.mark.parametrize("streams", [0, 2])
def test_between_a_prompts_chunks_the_device_waits_for_one_upload(engine, streams):
    for index, job in enumerate(jobs_of(streams), 1):
        engine.handle(Submit(index, job))
    engine.step()
    engine.handle(Submit(0, Job(prompt=list(range(250)), max_tokens=1, use_cache=False)))
    engine.backend.calls.clear()
    for _ in range(3):
        engine.step(undisturbed=quiet)
    assert engine.backend.idle_spells() == ["write"] * 3
    while engine.busy:
        engine.step()


def test_patched_tables_draft_and_choose_as_those_written_afterwards(engine):
    jobs = jobs_of(5, use_cache=False, record=True)
    afterwards, ahead = (serve(engine, jobs, undisturbed) for undisturbed in (None, quiet))
    assert [output.tokens for output in ahead] == [output.tokens for output in afterwards]
    for ours, theirs in zip(ahead, afterwards, strict=True):
        # A last step that was packed ahead may draft past the reply's end.
        assert [span.drafted for span in ours.spans[:-3]] == [span.drafted for span in theirs.spans[:-3]]
        assert [(span.start, span.end) for span in ours.spans] == [(s.start, s.end) for s in theirs.spans]
    assert {span.end - span.start for span in ahead[0].spans if span.drafted} == {1, 2, 3, 4}


def test_no_step_follows_an_end_token(engine):
    (job,) = jobs_of(1, use_cache=False)
    reply = [token.id for token in serve(engine, [job], None)[0].tokens]
    runs = []
    for undisturbed in (None, quiet):
        engine.backend.calls.clear()
        (output,) = serve(engine, [replace(job, stop_tokens=(reply[20],))], undisturbed)
        assert output.finish == "stop" and len(output.tokens) == reply.index(reply[20]) + 1
        runs.append(engine.backend.calls.count("run"))
    assert runs[0] == runs[1]


def test_a_copy_begins_as_soon_as_it_would_otherwise(engine):
    engine.drafting = engine.drafting.fixed_at(3, 9)
    job = Job(prompt=[*range(400, 420), *[7] * 9, 5], max_tokens=30, use_cache=False, record=True)
    job = replace(job, sampling=Sampling(logit_bias=((7, 1000.0),)))
    afterwards, ahead = (serve(engine, [job], undisturbed)[0].spans for undisturbed in (None, quiet))
    assert [span.drafter for span in ahead] == [span.drafter for span in afterwards]
    assert {"mtp", "copy"} <= {span.drafter for span in ahead}


def test_a_match_is_foreseen_without_taking_the_tokens_in():
    tokens = list(range(100, 140))
    matcher = Matcher(tokens, (4, 2))
    assert [matcher.would_match(more) for more in ([5], [5, 110], [5, 110, 111], [110, 112])] == [0, 0, 1, 0]
    assert (matcher.end, matcher.length) == (40, 0)


def test_a_waiting_command_is_served_before_another_step_starts(engine):
    ours, theirs = socket.socketpair()
    with theirs:
        channel = Channel(ours.detach())
        engine.handle(Submit(0, Job(prompt=list(range(250)), max_tokens=1)))
        engine.step(undisturbed=channel.is_quiet)
        assert engine.backend.calls.count("run") == 2
        engine.step(lambda: theirs.sendall(frame(Cancel(0))), channel.is_quiet)
    engine.handle(Cancel(0))
    assert [(output.finish, output.computed) for output in engine.step().outputs] == [("cancelled", 0)]
    assert engine.backend.calls.count("run") == 2


def test_a_grammar_that_fails_in_the_commit_ends_its_own_job_alone(engine, monkeypatch):
    free, bound = jobs_of(2, 30, use_cache=False)
    (expected,), accept, taken = serve(engine, [free], None), Constraint.accept, []

    def failing(constraint, token):
        taken.append(token)
        if len(taken) == 9:
            raise JobError("grammar", "too many items")
        accept(constraint, token)

    monkeypatch.setattr(Constraint, "accept", failing)
    engine.handle(Submit(1, replace(bound, constraint=WORDS)))
    while not engine.admission.running:
        engine.step()
    engine.handle(Submit(0, free))
    totals = [Output(0), Output(1)]
    while engine.busy:
        for output in engine.step(undisturbed=quiet).outputs:
            merge(totals[output.id], [output])
        engine.admission.check_integrity()
    assert (totals[1].error_kind, len(taken)) == ("grammar", 9) and totals[0].tokens == expected.tokens


def test_a_flush_saves_the_state_that_the_step_under_way_leaves(options, tmp_path):
    (job,) = jobs_of(1, 200)
    with private_cache(tmp_path), closing(Engine.start(replace(options, cache_disk=2**28))) as engine:
        engine.handle(Submit(0, job))
        engine.step()
        (sequence,) = engine.admission.running
        while sequence.computed < 100:
            engine.step(undisturbed=quiet)
        engine.flush(20)
        follow_up = replace(job, prompt=[*sequence.tokens, 5, 6], max_tokens=3)
        engine.cache.drop_idle()
        resumed, cold = (complete(engine, [replace(follow_up, use_cache=use)])[0] for use in (True, False))
    assert resumed.from_disk == len(sequence.tokens) - 1 and resumed.tokens == cold.tokens


def test_a_step_that_is_not_launched_gives_back_its_sliding_pages(generated, device):
    sizes = {"context": 700, "parallel": 2, "batch_tokens": 256, "checkpoints": 0}
    with closing(
        Engine.start(EngineOptions(model=str(generated("tiny-gemma4-e")), device=device, **sizes))
    ) as engine:
        held = []
        for undisturbed in (None, lambda: False):
            engine.handle(Submit(0, Job(prompt=[5] * 600, max_tokens=1, use_cache=False)))
            engine.step(undisturbed=undisturbed)
            held.append(engine.cache.states.allocator.held)
            engine.handle(Cancel(0))
            engine.step()
    assert held[0] == held[1] > 0


def test_a_checkpoint_that_a_decoder_owes_is_taken_before_its_state_moves_on(engine):
    """A resumed reply's last token is decoded, and another prompt has asked for the state after it."""
    tokens = np.random.default_rng(9).integers(300, 900, 129).tolist()
    engine.handle(Submit(0, Job(prompt=tokens[:65], max_tokens=80), resumed=tokens[65:]))
    engine.handle(Submit(1, Job(prompt=[*tokens, *range(400, 500)], max_tokens=1)))
    while engine.busy:
        engine.step(undisturbed=quiet)
    job = Job(prompt=[*tokens, 5, 6], max_tokens=3)
    cached, cold = (complete(engine, [replace(job, use_cache=use)])[0] for use in (True, False))
    assert cached.cached == len(tokens) and cached.tokens == cold.tokens
