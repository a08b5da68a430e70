"""The promise, as a property: however requests are served, they equal a cold, lone, undrafted run."""

from collections import Counter
from contextlib import closing
from itertools import cycle

import numpy as np
import pytest
from msgspec.structs import replace

from samebit.engine.core import Engine
from samebit.engine.files.locate import locate_model
from samebit.engine.files.synthetic import write_assistant
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Cancel, ConstraintSpec, Job, Output, Sampling, Submit
from samebit.engine.verify.probes import complete, merge
from samebit.kernels.table import BUCKETS
from tests.files.dflash import write_dflash
from tests.files.safetensors_models import write_safetensors_model

CONTEXT = 320
ROUNDS = 4
CROWD = 3  # jobs that start together on a page each, and outgrow a small pool


def draw_sampling(rng, vocabulary):
    def maybe(*values):
        return values[rng.integers(len(values))]

    favourites = tuple((int(token), 40.0) for token in rng.choice(vocabulary, 2, replace=False))
    return Sampling(
        temperature=maybe(0.0, 0.0, 0.7, 1.2),
        top_k=maybe(0, 20),
        top_p=maybe(1.0, 0.9),
        min_p=maybe(0.0, 0.05),
        presence_penalty=maybe(0.0, 0.0, 0.0, 1.5),
        frequency_penalty=maybe(0.0, 0.0, 0.0, 0.4),
        repeat_penalty=maybe(1.0, 1.0, 1.0, 1.3),
        repeat_last_n=maybe(-1, 3, 64),
        logit_bias=maybe((), (), favourites),  # a reply of two tokens repeats itself, as copies need
        seed=int(rng.integers(2**64, dtype=np.uint64)),
    )


def draw_jobs(rng, baseline):
    """Fresh prompts, repeats, branches and follow-up turns, each with its cold result."""
    vocabulary, jobs, expected = baseline.ready.vocab_size, [], []
    for index in range(9):
        crowding = index < CROWD
        prompt = rng.integers(vocabulary, size=62 if crowding else rng.choice([1, 7, 50, 120])).tolist()
        if not crowding and rng.random() < 0.8:
            earlier = int(rng.integers(index))
            history = jobs[earlier].prompt + [token.id for token in expected[earlier].tokens]
            cut = rng.choice([len(history), len(jobs[earlier].prompt), rng.integers(1, len(history) + 1)])
            prompt = (history[:cut] + prompt[: rng.choice([0, 1, 20])])[:250]
        sampling, length = draw_sampling(rng, vocabulary), 70 if crowding else int(rng.choice([1, 6, 25]))
        if index % 4 == 0:  # runs of each token, which long copies outlast
            tired = tuple(zip(prompt[-2:], (100.0, 80.0), strict=False))
            sampling, length = replace(sampling, logit_bias=tired, frequency_penalty=1.3), 70
        elif index in (1, 5):  # the noise alone chooses, among all tokens or 16, so any drafter can be right
            few = tuple((token, 1e5) for token in range(16)) if index == 5 else ()
            sampling, length = Sampling(temperature=1e3, logit_bias=few, seed=sampling.seed), max(length, 25)
        job = Job(
            prompt=prompt,
            max_tokens=length,
            sampling=sampling,
            stop_tokens=tuple(rng.choice(vocabulary, 2).tolist()),
            top_logprobs=int(rng.choice([0, 4])),
            prompt_logprobs=bool(rng.random() < 0.15),
            pooling=(None, None, None, None, "mean", "last")[rng.integers(6)],
            checkpoints=tuple(sorted(rng.integers(1, len(prompt) + 1, size=2).tolist())),
        )
        jobs.append(job)
        expected += complete(baseline, [replace(job, use_cache=False, checkpoints=())])
    return jobs, expected


def draw_options(rng, plain, method, precise):
    return replace(
        plain,
        threads=int(rng.integers(1, 4)),
        parallel=int(rng.choice([3, 4, 9])),
        batch_tokens=int(rng.choice([11, 16, 40, 130])),
        draft=(method, method, "auto")[rng.integers(3)],
        draft_max=int(rng.choice([1, 3, 6])),
        copy_max=(None, 9, 31, 31)[rng.integers(4)],
        cache_tokens=int(rng.choice([CONTEXT, CONTEXT, 2048])),
        checkpoints=int(rng.choice([1, 3, 16])),
        precise=precise,
    )


def serve_at_random(rng, engine, jobs):
    """Jobs arrive at random steps. Some are cancelled and resumed, as after an engine's restart.

    Most steps may launch the next, so most commands come while one is under way.
    """
    totals, arrivals = (
        [Output(index) for index in range(len(jobs))],
        np.sort(rng.integers(120, size=len(jobs))),
    )
    arrivals[:CROWD] = 0
    interruptions = {int(rng.integers(80)): int(rng.integers(len(jobs))) for _ in range(3)}
    step, load, cycle_of_quiet = 0, None, cycle([True] * 6 + [False])
    while engine.busy or step <= arrivals[-1]:
        for index in np.flatnonzero(arrivals == step).tolist():
            engine.handle(Submit(index, jobs[index]))
        victim = interruptions.get(step)
        if victim is not None and totals[victim].tokens and not totals[victim].finish:
            engine.handle(Cancel(victim))
        result = engine.step(undisturbed=cycle_of_quiet.__next__)
        for output in result.outputs:
            total = merge(totals[output.id], [output])
            if output.finish == "cancelled":
                total.finish = None
                engine.handle(Submit(output.id, jobs[output.id], [token.id for token in total.tokens]))
        engine.admission.check_integrity()
        step, load = step + 1, result.load
    assert (load.running, load.waiting, load.pages_used) == (0, 0, 0)
    return totals, load


def assert_tiled(spans, end):
    assert [span.start for span in spans] == [0, *(span.end for span in spans[:-1])]
    assert spans[-1].end == end and all(span.start < span.end for span in spans)
    for span in spans:
        assert (span.kind == "verify") >= bool(span.drafted)
        if span.kind == "cache":
            assert_tiled(span.computed_by, span.end)


def kinds_of_drafts(spans, logged_rows):
    for span in spans:
        assert bool(span.drafted) == bool(span.drafter)
        if span.drafted and (accepted := span.end - span.start - 1):
            yield f"{span.drafter} accepted"
            if logged_rows < len(span.drafted) > accepted:
                yield "long copy accepted in part"


@pytest.mark.parametrize(
    ("shape", "draftable", "method", "key_type", "value_type"),
    [
        ("tiny-deep", False, "mtp", "f16", "f16"),
        ("tiny", False, "ngram", "q8_0", "f16"),
        ("tiny", True, "mtp", "q8_0", "q8_0"),
        ("tiny-deep-moe", False, "ngram", "f16", "q8_0"),
        ("tiny-moe", True, "mtp", "f16", "f16"),
        pytest.param("tiny-qwen3next", True, "mtp", "q8_0", "f16", marks=pytest.mark.slow),
        ("tiny-flash-next", True, "mtp", "f16", "f16"),
        pytest.param("tiny-flash-next", False, "ngram", "q8_0", "q8_0", marks=pytest.mark.slow),
        pytest.param("tiny-lfm2", False, "ngram", "f16", "q8_0", marks=pytest.mark.slow),
        ("tiny-nemotron", True, "mtp", "f16", "f16"),
        pytest.param("tiny-nemotron-latent", False, "ngram", "q8_0", "q8_0", marks=pytest.mark.slow),
        ("llama", False, "ngram", "f16", "f16"),
        ("tiny-gemma4-e", False, "ngram", "f16", "f16"),
        ("tiny-gemma4-moe", False, "ngram", "q8_0", "q8_0"),
        ("tiny-gpt-oss", False, "ngram", "q8_0", "f16"),
        pytest.param("tiny-gemma3", False, "ngram", "q8_0", "q8_0", marks=pytest.mark.slow),
        pytest.param("tiny-gemma4", False, "ngram", "f16", "q8_0", marks=pytest.mark.slow),
        pytest.param("tiny-gemma4-e", False, "assistant", "q8_0", "f16", marks=pytest.mark.slow),
        ("tiny-glm-flash", True, "mtp", "f16", "f16"),
        pytest.param("tiny-glm-flash", False, "mtp", "q8_0", "q8_0", marks=pytest.mark.slow),
        pytest.param("tiny-glm-air", True, "mtp", "q8_0", "f16", marks=pytest.mark.slow),
        pytest.param("tiny-minimax", False, "ngram", "f16", "q8_0", marks=pytest.mark.slow),
        pytest.param("tiny-ministral", False, "ngram", "q8_0", "q8_0", marks=pytest.mark.slow),
        pytest.param("tiny-muse", False, "dflash", "f16", "f16", marks=pytest.mark.slow),
        ("tiny", True, "dflash", "q8_0", "f16"),
        ("tiny-moe", True, "dflash2", "f16", "f16"),
    ],
)
def test_any_way_of_serving_gives_the_bits_of_a_cold_lone_run(
    generated, tmp_path, device, shape, draftable, method, key_type, value_type
):
    if shape == "llama":
        write_safetensors_model(tmp_path, shape)
    path = locate_model(str(tmp_path)) if shape == "llama" else generated(shape, draftable)
    plain = EngineOptions(
        model=str(path),
        device=device,
        context=CONTEXT,
        key_type=key_type,
        value_type=value_type,
        draft="none",
    )
    rng, seen = np.random.default_rng([*shape.encode(), draftable, len(method)]), Counter()
    drafting = plain
    if method.startswith("dflash"):
        drafter = write_dflash(tmp_path / "dflash.gguf", path, method == "dflash2", flat=True)
        drafting, method = replace(plain, draft_model=str(drafter)), "dflash"
    if method == "assistant":
        write_assistant(shape, tmp_path / "assistant.gguf")
        drafting, method = replace(plain, draft_model=str(tmp_path / "assistant.gguf")), "mtp"
    with closing(Engine.start(replace(plain, parallel=1, threads=1, batch_tokens=256))) as baseline:
        for number in range(ROUNDS):
            jobs, expected = draw_jobs(rng, baseline)
            options = draw_options(rng, drafting, method, precise=number % 2 == 0)
            if number == 0:  # the crowd starts at once and outgrows the pool, with copies in full
                options = replace(options, draft=method, copy_max=31, batch_tokens=200, cache_tokens=CONTEXT)
            with closing(Engine.start(options)) as engine:
                assert engine.ready.fingerprint == baseline.ready.fingerprint
                jobs = [replace(job, record=True) for job in jobs]
                totals, load = serve_at_random(rng, engine, jobs)
            for job, wanted, got in zip(jobs, expected, totals, strict=True):
                assert wanted.finish in ("stop", "length") and got.finish == wanted.finish
                assert got.tokens == wanted.tokens, options
                assert (got.prompt_logprobs, got.pooled) == (wanted.prompt_logprobs, wanted.pooled)
                assert len(got.prompt_logprobs) == (len(job.prompt) - 1) * job.prompt_logprobs
                assert_tiled(got.spans, len(job.prompt) + len(got.tokens) - 1)
                seen.update(kinds_of_drafts(got.spans, options.draft_max))
                seen.update(accepted=got.accepted, rejected=got.drafted - got.accepted, cached=got.cached)
            seen.update(preempted=load.preemptions)
    print(dict(seen))
    wanted = {"rejected", "cached", "preempted", "copy accepted", "long copy accepted in part"}
    assert set(+seen) >= wanted | ({f"{method} accepted"} if method != "ngram" else set())


def test_decoded_logprobs_equal_those_of_the_same_tokens_scored_as_a_prompt(generated, device):
    options = EngineOptions(
        model=str(generated("tiny-deep")),
        device=device,
        context=128,
        parallel=1,
        batch_tokens=16,
        draft="none",
    )
    # The reply crosses a page's end.
    job = Job(prompt=list(range(300, 350)), max_tokens=24, sampling=Sampling(temperature=1), use_cache=False)
    with closing(Engine.start(options)) as engine:
        decoded = complete(engine, [job])[0].tokens
        whole = job.prompt + [token.id for token in decoded]
        (scored,) = complete(engine, [replace(job, prompt=whole, max_tokens=0, prompt_logprobs=True)])
    assert len(decoded) == 24 and decoded == scored.prompt_logprobs[-24:]


@pytest.mark.parametrize(
    ("shape", "least", "most"),
    [
        ("tiny-deep", 384, 2048),
        ("tiny-deep-moe", 384, 2048),
        pytest.param("tiny-deep-moe", 3072, BUCKETS[-1], marks=pytest.mark.slow),
    ],
)
def test_steps_of_every_large_bucket_give_the_bits_of_small_ones(generated, device, shape, least, most):
    options = EngineOptions(model=str(generated(shape, True)), device=device, context=most + 52, parallel=2)
    prompt = np.random.default_rng(0).integers(1024, size=most).tolist()
    sizes = [rows for rows in BUCKETS if least <= rows <= most]
    jobs = [Job(prompt=prompt[:rows], max_tokens=4, use_cache=False, record=True) for rows in sizes]
    with closing(Engine.start(replace(options, batch_tokens=64))) as engine:
        expected = [complete(engine, [replace(job, use_cache=True)])[0].tokens for job in jobs]
    with closing(Engine.start(replace(options, batch_tokens=most))) as engine:
        outputs = [complete(engine, [job])[0] for job in jobs]
    assert [output.tokens for output in outputs] == expected
    # A hybrid model's last prompt token may have a step of its own.
    assert [output.spans[0].bucket for output in outputs] == sizes


def test_a_grammar_sees_the_drafts_before_it(generated, device):
    plain = EngineOptions(
        model=str(generated("tiny", True)), device=device, context=128, parallel=4, draft="none"
    )
    grammar = ConstraintSpec(grammar="start: /( w[0-9]{3}){4} w[3-6][0-9]{2}( w[0-9]{3}){25}/")
    jobs = [
        Job(
            prompt=[300 + seed] * 5,
            max_tokens=20,
            constraint=grammar,
            sampling=Sampling(temperature=t, seed=seed),
        )
        for seed, t in enumerate((0.0, 0.0, 0.8, 0.8))
    ]
    with closing(Engine.start(plain)) as engine:
        expected = [complete(engine, [job])[0].tokens for job in jobs]
    with closing(Engine.start(replace(plain, draft="mtp", draft_max=3))) as engine:
        outputs = complete(engine, jobs, steps_apart=1)
    assert [output.tokens for output in outputs] == expected
    assert 0 < sum(output.accepted for output in outputs) < sum(output.drafted for output in outputs)
