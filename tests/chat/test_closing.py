"""An end token inside the think block: the block is closed, the model answers, and no bit depends on how."""

import itertools
from contextlib import closing

import pytest
from msgspec.structs import replace

from samebit.engine.core import Engine
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Cancel, Job, Output, Sampling, Submit, ThoughtSpec
from samebit.engine.sampling.closing import unclosed_thought
from samebit.engine.verify.probes import complete, merge
from samebit.server.chat.events import Text
from tests.chat.conversations import HELLO, LAMP, WEATHER, msg
from tests.chat.scripted import Script

THINK = ThoughtSpec(end="</think>", call_end="</tool_call>")
IN_PIECES = ThoughtSpec(end="</thought>")  # the vocabulary has no token for it


@pytest.mark.parametrize(
    "spec, reply, rest",
    [
        (THINK, "", "</think>"),
        (THINK, "Hm.</thi", "nk>"),
        (THINK, "Hm.\n</think>", None),
        (THINK, "The tag `</think>` ends it.", "</think>"),
        (THINK, "```\ncode", "</think>\n\n"),
        (THINK, "Hm.\n<tool_call>\n...\n</tool_call>\n", None),
        (replace(THINK, call_start="[CALL]", call_end="}"), "Hm.[CALL]f{}", None),
        (replace(THINK, call_start="[CALL]", call_end="}"), "It is \\boxed{1}", "</think>"),
        (replace(THINK, start="<think>"), "\n<think>Hm.", "</think>"),
        (replace(THINK, start="<think>"), "No <think> here.", None),
    ],
)
def test_what_it_takes_to_close_a_thought(spec, reply, rest):
    thought = unclosed_thought(spec, reply.encode())
    assert (thought and thought.rest_of_tag.decode()) == rest


@pytest.fixture(scope="module")
def options(generated, device):
    path = generated("tiny", draftable=True)
    return EngineOptions(model=str(path), device=device, threads=1, context=192, parallel=4, draft="none")


@pytest.fixture(scope="module")
def plain(options):
    with closing(Engine.start(options)) as engine:
        yield engine


@pytest.fixture(scope="module")
def front(generated):
    template = (
        "{{ messages[-1].content }}<tool_call><function=probe_tool><parameter=probe_parameter><think>\n"
    )
    return Script(generated("tiny", draftable=True), context=192, chat_template=template)


def ids(output):
    return [token.id for token in output.tokens]


def ending_early(engine, seed, spec, length=8):
    """A job whose end token is the one that it would write at this length, and its tokens until then."""
    sampling = Sampling(temperature=0.5, seed=seed)
    job = Job(prompt=[seed + 40] * 58, max_tokens=40, sampling=sampling, top_logprobs=2, use_cache=False)
    free = ids(complete(engine, [job])[0])
    end = free[length]
    return replace(job, stop_tokens=(end,), thought=spec), free[: free.index(end)]


@pytest.mark.parametrize("spec", [THINK, IN_PIECES])
def test_the_tag_takes_the_end_tokens_place_with_its_own_logprob(plain, front, spec):
    job, before = ending_early(plain, 1, spec)
    (output,) = complete(plain, [job])
    tag = front.tokenizer.encode(spec.end, special=True)
    assert ids(output)[: len(before) + len(tag)] == before + tag
    assert ids(output)[len(before) + len(tag)] not in job.stop_tokens
    echo = replace(job, prompt=job.prompt + ids(output), max_tokens=0, prompt_logprobs=True)
    assert complete(plain, [echo])[0].prompt_logprobs[len(job.prompt) - 1 :] == output.tokens
    for limit in range(len(before) + 1, len(before) + len(tag) + 2):
        (cut,) = complete(plain, [replace(job, max_tokens=limit)])
        assert (cut.tokens, cut.finish) == (output.tokens[:limit], "length")


@pytest.mark.parametrize("fields", [{}, {"tools": [LAMP]}, {"thinking_budget": 5}])
def test_a_model_that_only_wants_to_stop_still_answers(plain, front, fields):
    bias = {str(front.tokenizer.eos): 100, str(ord("a")): 50}
    work = front.work(messages=[msg("user", "Hi")], logit_bias=bias, temperature=0, **fields)
    (output,) = complete(plain, work.jobs)
    assert front.text(ids(output)).replace("\n", "") == "</think>a<|im_end|>"
    events = work.decoders[0].read(output)
    assert events[:-1] == [Text("a")] and events[-1].reason == "stop"


def test_other_replies_never_have_their_logits_edited(plain, monkeypatch):
    job, before = ending_early(plain, 2, THINK)
    for name in ("_sample_edited", "rescore"):
        monkeypatch.setattr(plain.runner, name, lambda *_: pytest.fail("the sampler ran apart"))
    assert ids(complete(plain, [replace(job, max_tokens=len(before))])[0]) == before
    closed = replace(job, thought=replace(THINK, start="<think>"))
    assert ids(complete(plain, [closed])[0]) == [*before, *job.stop_tokens]


def test_a_closing_has_the_same_bits_however_it_is_served(plain, options):
    specs = itertools.cycle([THINK, IN_PIECES])
    jobs = [ending_early(plain, seed, next(specs), length=3 + seed)[0] for seed in range(4)]
    expected = [complete(plain, [job])[0] for job in jobs]
    crowded = replace(options, draft="mtp", draft_max=3, cache_tokens=320)
    with closing(Engine.start(crowded)) as engine:
        jobs = [replace(job, use_cache=True, record=True) for job in jobs]
        together = complete(engine, jobs)
        assert [output.tokens for output in together] == [output.tokens for output in expected]
        assert sum(output.accepted for output in together) and engine.admission.load.preemptions
        for job, output in zip(jobs, together, strict=True):
            assert output.spans[-1].end == len(job.prompt) + len(output.tokens) - 1
        for restart_at in range(1, 16):
            total = Output(0)
            engine.handle(Submit(0, jobs[1]))
            for _ in range(restart_at):
                merge(total, engine.step().outputs)
            if not total.finish:
                engine.handle(Cancel(0))
                engine.step()
                engine.handle(Submit(0, jobs[1], ids(total)))
            while engine.busy:
                merge(total, engine.step().outputs)
            assert total.tokens == expected[1].tokens


def test_only_chats_that_may_think_are_watched(script):
    assert script().job(messages=HELLO, tools=[WEATHER]).thought == THINK
    assert script().job(messages=HELLO).constraint is None
    assert script("tagged-json").job(messages=HELLO).thought == ThoughtSpec(start="<think>", end="</think>")
    assert script().job(messages=HELLO, enable_thinking=False).thought is None
