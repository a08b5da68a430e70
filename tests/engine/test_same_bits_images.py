"""The promise with images: cached, batched, drafted, pre-empted, resumed or read from disk."""

from collections import Counter
from contextlib import closing

import numpy as np
import pytest
from msgspec.structs import replace

from samebit.engine.core import Engine
from samebit.engine.files.synthetic import write_assistant, write_mmproj
from samebit.engine.options import EngineOptions
from samebit.engine.startup import vision
from samebit.engine.step import image_queue
from samebit.engine.verify.probes import complete
from samebit.engine.vision import tower
from tests.engine.disk_folders import private_cache
from tests.engine.pictures import followed_by, ids, job_of, noise
from tests.engine.test_same_bits import CONTEXT, CROWD, draw_options, draw_sampling, serve_at_random
from tests.files.dflash import write_dflash

GRIDS = (1, 1), (2, 3), (2, 3), (3, 2), (1, 9), (5, 7)  # two of one size, and one as large as a small step
ROUNDS = 2


def cut(job, length):
    """No further than the start of an image that `length` would split."""
    length = min([length, *(image.start for image in job.images if image.start < length < image.end)])
    images = tuple(image for image in job.images if image.end <= length)
    return replace(job, prompt=job.prompt[:length], images=images)


def draw_jobs(rng, baseline, images):
    """Fresh prompts, branches and follow-up turns, each with its cold result."""
    vocabulary, jobs, expected = baseline.ready.vocab_size, [], []

    def words(*lengths):
        return rng.integers(vocabulary, size=rng.choice(lengths)).tolist()

    for index in range(8):
        job = job_of()
        if index >= CROWD and rng.random() < 0.8:
            earlier = int(rng.integers(index))
            job = followed_by(jobs[earlier], ids(expected[earlier]))
            job = cut(job, min(170, rng.choice([len(job.prompt), rng.integers(len(job.prompt))])))
        for _ in range(rng.integers(index < CROWD, 3)):
            job = followed_by(job, words(0, 1, 9), images[rng.integers(len(images))])
        job = followed_by(job, words(max(1, 62 - len(job.prompt))) if index < CROWD else words(1, 2, 20))
        sampling = draw_sampling(rng, vocabulary)
        if index % 4 == 1:  # the noise alone chooses, so any drafter can be right
            sampling = replace(sampling, temperature=1e3, top_k=0, top_p=1.0, min_p=0.0, logit_bias=())
        elif index % 4 == 0:  # it repeats itself, as copies need
            sampling = replace(sampling, logit_bias=((job.prompt[-1], 100.0),))
        length = 70 if index < CROWD else int(rng.choice([1, 6, 25]))
        points = tuple(sorted(rng.integers(1, len(job.prompt) + 1, size=2).tolist()))
        jobs.append(replace(job, max_tokens=length, sampling=sampling, checkpoints=points, record=True))
        expected += complete(baseline, [replace(jobs[-1], use_cache=False, checkpoints=())])
    return jobs, expected


@pytest.mark.parametrize(
    ("shape", "method", "ahead"),
    [
        ("tiny", "mtp", "nowhere"),
        ("tiny-gemma4", "ngram", "sliding"),
        pytest.param("tiny", "dflash", "nowhere", marks=pytest.mark.slow),
        pytest.param("tiny", "ngram", "everywhere", marks=pytest.mark.slow),
        pytest.param("tiny-flash-next", "mtp", "nowhere", marks=pytest.mark.slow),
        pytest.param("tiny-gemma4-e", "assistant", "nowhere", marks=pytest.mark.slow),
    ],
)
def test_any_way_of_serving_images_gives_the_bits_of_a_cold_lone_run(
    generated, tmp_path, monkeypatch, device, shape, method, ahead
):
    write_mmproj(shape, tmp_path / "mmproj.gguf")
    monkeypatch.setattr(vision, "_ahead", lambda _: ahead)
    monkeypatch.setattr(tower, "SLICE_OPERATIONS", dict.fromkeys(tower.SLICE_OPERATIONS, 1e7))
    monkeypatch.setattr(image_queue, "TOWER_SHARE", 0)
    model, is_gemma = generated(shape, method in ("mtp", "dflash")), "gemma" in shape
    files = {"model": str(model), "mmproj": str(tmp_path / "mmproj.gguf")}
    plain = drafting = EngineOptions(**files, device=device, context=CONTEXT, draft="none", image_tokens=64)
    if method == "dflash":
        drafter = write_dflash(tmp_path / "dflash.gguf", model, False, flat=True)
        drafting = replace(plain, draft_model=str(drafter))
    if method == "assistant":
        write_assistant(shape, tmp_path / "assistant.gguf")
        drafting, method = replace(plain, draft_model=str(tmp_path / "assistant.gguf")), "mtp"
    rng, seen = np.random.default_rng(list(method.encode())), Counter()
    images = [noise(*grid, seed=seed, side=48 if is_gemma else 32) for seed, grid in enumerate(GRIDS)]

    def serve(options, jobs, expected):
        with closing(Engine.start(replace(options, image_tokens=35, cache_disk=2**30))) as engine:
            totals, load = serve_at_random(rng, engine, jobs)
        seen.update(preempted=load.preemptions)
        for job, wanted, got in zip(jobs, expected, totals, strict=True):
            assert wanted.finish == got.finish == "length" and got.tokens == wanted.tokens, options
            if job.images:
                first = job.images[0]
                seen.update(span.drafter for span in got.spans if span.end - span.start > 1)
                seen.update(cached=got.cached >= first.end, from_disk=got.from_disk >= first.end)
                ends = [span.end for span in got.spans if span.kind == "prefill"]
                seen.update(split=any(image.start < end < image.end for image in job.images for end in ends))

    with (
        private_cache(tmp_path / "cache"),
        closing(Engine.start(replace(plain, parallel=1, threads=1))) as baseline,
    ):
        for number in range(ROUNDS):
            jobs, expected = draw_jobs(rng, baseline, images)
            options = replace(draw_options(rng, drafting, method, False), draft=method, copy_max=31)
            if number == 0:
                serve(replace(options, batch_tokens=200, cache_tokens=CONTEXT), jobs, expected)
            serve(replace(options, batch_tokens=(16, 11)[number]), jobs, expected)
    print(dict(seen))
    assert set(+seen) >= {"preempted", "cached", "from_disk", "copy"} | {method} - {"ngram"}
    assert bool(seen["split"]) == (ahead == "nowhere")
