"""Images in the engine: what runs the tower, what it leaves running, and what ends a job."""

import os
import socket
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from msgspec.structs import replace

from samebit.engine import process
from samebit.engine.core import Engine
from samebit.engine.files.model_file import ModelFile
from samebit.engine.files.synthetic import write_mmproj
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Cancel, DropCache, Output, Sampling, Submit, frame
from samebit.engine.startup.memory_plan import RESERVE
from samebit.engine.step import image_queue
from samebit.engine.verify.probes import complete, merge
from samebit.engine.vision import tower
from samebit.kernels.devices import open_backend
from samebit.kernels.errors import SamebitError
from samebit.kernels.table import ADJUSTMENT
from tests.engine.disk_folders import private_cache
from tests.engine.pictures import PLACEHOLDER, followed_by, ids, image_of, job_of, noise, text
from tests.engine.wrapping import Intercepted
from tests.files.rewriting import contents, floats, save

SMALL = {"threads": 1, "context": 512, "parallel": 3, "batch_tokens": 32, "image_tokens": 40}


@pytest.fixture(scope="module")
def options(generated, tmp_path_factory, device):
    mmproj = tmp_path_factory.mktemp("tower") / "mmproj.gguf"
    write_mmproj("tiny", mmproj)
    return EngineOptions(model=str(generated("tiny")), mmproj=str(mmproj), device=device, **SMALL)


@pytest.fixture(scope="module")
def shared_engine(options):
    with closing(Engine.start(options)) as engine:
        yield engine


@pytest.fixture
def engine(shared_engine):
    shared_engine.handle(DropCache())
    return shared_engine


def run(engine, job):
    return complete(engine, [job])[0]


def cold(engine, job):
    return run(engine, replace(job, use_cache=False)).tokens


def finish(engine):
    """The rest of each job that has been submitted."""
    totals = {}
    while engine.busy:
        for output in engine.step().outputs:
            merge(totals.setdefault(output.id, Output(output.id)), [output])
    return totals


@pytest.fixture
def thin_slices(monkeypatch):
    """One program of the tower in each step."""
    monkeypatch.setattr(tower, "SLICE_OPERATIONS", dict.fromkeys(tower.SLICE_OPERATIONS, 0))
    monkeypatch.setattr(image_queue, "TOWER_SHARE", 0)


def test_a_stream_flows_while_the_tower_runs(engine, thin_slices):
    engine.handle(Submit(0, job_of(text(3), max_tokens=200)))
    engine.step()
    engine.handle(Submit(1, job_of(text(3), noise(5, 8), text(2))))
    slices, encoded = 0, 0
    while not encoded:
        outputs = {output.id: output for output in engine.step().outputs}
        assert outputs[0].tokens
        slices, encoded = slices + 1, outputs[1].encoded
        assert bool(outputs[1].computed) == bool(encoded)  # the text before it waits
    engine.handle(Cancel(0))
    assert slices > 2 and finish(engine)[1].finish == "length"


def test_a_cancelled_image_is_abandoned_and_leaves_nothing_in_the_next(engine, thin_slices):
    job = job_of(text(3), noise(2, 3, seed=1), text(2))
    engine.handle(Submit(0, job_of(noise(5, 8), text(2))))
    engine.handle(Submit(1, job))
    for _ in range(2):
        engine.step()
    engine.handle(Cancel(0))
    outputs = finish(engine)
    assert (outputs[0].finish, outputs[0].encoded, outputs[1].encoded) == ("cancelled", 0, 1)
    assert outputs[1].tokens == cold(engine, job)


def test_an_image_whose_job_is_pre_empted_in_the_tower_is_encoded_afresh(engine, thin_slices):
    job = job_of(text(3), noise(5, 8), text(2), priority=1)
    engine.handle(Submit(9, job))
    before = engine.step().load.preemptions
    for index in range(SMALL["parallel"]):
        engine.handle(Submit(index, job_of(noise(1, 2, seed=index), text(2))))
    assert engine.step().load.preemptions == before + 1
    assert finish(engine)[9].tokens == cold(engine, job)


def test_vectors_that_are_not_finite_end_their_job_alone(engine, options, tmp_path):
    """A middle row of the position table is damaged, and an image of one row of tokens never reads it."""
    metadata, tensors = contents(options.mmproj)
    table = ModelFile(options.mmproj).tensors["v.position_embd.weight"].values().reshape(12, 12, -1).copy()
    table[5] = np.inf
    tensors["v.position_embd.weight"] = floats("", table.reshape(144, -1))
    jobs = [
        job_of(text(9), max_tokens=20),
        job_of(text(9), noise(6, 2), text(2)),
        job_of(text(9), noise(1, 2), text(2)),
    ]
    with closing(
        Engine.start(replace(options, mmproj=str(save(tmp_path / "bad.gguf", metadata, tensors))))
    ) as damaged:
        plain, bad, good = complete(damaged, jobs)
        damaged.admission.check_integrity()
    assert (bad.error_kind, bad.tokens) == ("not_finite", []) and "vision tower" in bad.error
    assert [plain.tokens, good.tokens] == [cold(engine, jobs[0]), cold(engine, jobs[2])]


def test_a_follow_up_runs_the_tower_only_for_its_new_image(engine):
    first = job_of(text(5), noise(5, 8), text(9))
    answer = run(engine, first)
    second = followed_by(first, ids(answer), text(3), noise(8, 5), text(4))
    engine.images.forget()  # so that only the prefix cache can spare the tower
    output = run(engine, second)
    assert (answer.encoded, output.encoded, output.cached) == (1, 1, len(first.prompt) + 3)
    assert output.tokens == cold(engine, second)


def test_another_image_of_the_same_size_never_hits(engine):
    image = noise(5, 8)
    pixels = np.frombuffer(image.pixels, np.uint8).reshape(image.height, image.width, 3).copy()
    pixels[-1, -1, -1] ^= 0x80
    others = image_of(pixels, 32), image_of(pixels.reshape(image.width, image.height, 3), 32)
    replies = []
    for part in (image, *others, [PLACEHOLDER] * 40):
        job = job_of(text(20), part, text(9), checkpoints=(20, 21, 60))
        output = run(engine, job)
        assert output.cached == (20 if replies else 0) and output.tokens == cold(engine, job)
        assert output.tokens not in replies
        replies.append(output.tokens)


def test_an_image_is_encoded_once_for_prompts_that_share_nothing_else(engine):
    jobs = [job_of(text(3, seed), noise(4, 4), text(2)) for seed in range(3)]
    outputs = complete(engine, jobs[:2]) + complete(engine, jobs[2:])
    assert sum(output.encoded for output in outputs) == 1
    uncached = run(engine, replace(jobs[2], use_cache=False))
    assert uncached.encoded == 1 and uncached.tokens == outputs[2].tokens


def test_more_images_than_the_vectors_buffer_holds_are_each_encoded_once(engine):
    def chat(seed):
        parts = [
            (text(2), noise(*grid, seed=10 * seed + at))
            for at, grid in enumerate([(5, 8), (1, 3), (6, 6)] * 2)
        ]
        return job_of(*(part for pair in parts for part in pair), text(2))

    jobs = list(map(chat, range(3)))
    outputs = complete(engine, jobs)
    assert engine.loaded.programs.buffers.images.vectors.rows == 72
    assert [output.encoded for output in outputs] == [6] * 3
    assert [output.tokens for output in outputs] == [cold(engine, job) for job in jobs]


def test_text_has_the_same_bits_and_fingerprint_with_a_tower_as_without(engine, options):
    job = job_of(text(50), max_tokens=12)
    with closing(Engine.start(replace(options, mmproj=None))) as blind:
        expected, refused = complete(blind, [job, job_of(noise(1, 1), text(1))])
        assert blind.ready.sight is None and blind.ready.fingerprint == engine.ready.fingerprint
    assert refused.error_kind == "bad_job" and "no vision tower" in refused.error
    _, beside = complete(engine, [job_of(noise(3, 9), text(2), max_tokens=6), job])
    assert beside.tokens == expected.tokens == cold(engine, job)


def test_penalties_and_copies_pass_over_an_image(engine):
    """The window of three reaches back across the image, and the placeholder is not in it."""
    sampling = Sampling(repeat_penalty=2, repeat_last_n=3)
    engine.handle(Submit(0, job_of([11, 12, 13], noise(2, 3), [14], sampling=sampling, max_tokens=9)))
    (sequence,) = engine.admission.waiting
    (row,) = sequence.penalties.rows(sequence.text, [])
    assert np.frombuffer(row, ADJUSTMENT)["token"].tolist() == [12, 13, 14]
    output = finish(engine)[0]
    assert sequence.text == [11, 12, 13, 14, *ids(output)] and len(output.tokens) == 9


def test_an_idle_engine_holds_on_to_no_job_and_its_pixels(engine):
    engine.handle(Submit(0, job_of(text(3), noise(5, 8), text(2))))
    watched = [weakref.ref(each) for each in (*engine.admission.waiting, engine.admission.waiting[0].images)]
    finish(engine)
    assert [each() for each in watched] == [None, None]


def test_an_audit_chooses_the_same_tokens(engine):
    job = job_of(
        text(4), noise(3, 7), text(4), max_tokens=9, sampling=Sampling(temperature=1, repeat_penalty=1.3)
    )
    reply = run(engine, job)
    audit = run(engine, replace(job, claimed=ids(reply)))
    assert audit.tokens == reply.tokens and audit.encoded == 1


def test_audits_with_images_can_share_a_step(engine):
    job = job_of(noise(2, 2), text(2), max_tokens=5)
    reply = run(engine, job)
    engine.handle(Submit(9, job_of(text(1), max_tokens=50)))  # its logit row comes before the audits'
    engine.step()
    for index in range(2):
        engine.handle(Submit(index, replace(job, claimed=ids(reply))))
    outputs = finish(engine)
    assert outputs[0].tokens == outputs[1].tokens == reply.tokens


def test_where_graphs_are_off_the_tower_does_without_them_too(engine, monkeypatch):
    job = job_of(noise(2, 2), text(2))
    expected = cold(engine, job)
    plan_type = type(next(iter(engine.loaded.plans.values())))
    monkeypatch.setattr(plan_type, "run_direct", plan_type.run)
    monkeypatch.setattr(plan_type, "run", lambda _: pytest.fail("a graph was replayed"))
    monkeypatch.setattr(engine.launcher, "direct", True)
    assert cold(engine, job) == expected


def test_an_image_that_the_tower_refuses_ends_its_job_alone(generated, device, tmp_path):
    write_mmproj("tiny-gemma4-moe", tmp_path / "mmproj.gguf")
    metadata, tensors = contents(tmp_path / "mmproj.gguf")
    tensors["v.position_embd.weight"] = floats("", np.zeros((2, 4, 96)))
    files = {"model": generated("tiny-gemma4-moe"), "mmproj": save(tmp_path / "few.gguf", metadata, tensors)}
    options = EngineOptions(**{name: str(path) for name, path in files.items()}, device=device, **SMALL)
    with closing(Engine.start(options)) as engine:
        wide, square = complete(engine, [job_of(noise(*grid, side=48), [1]) for grid in ((1, 5), (4, 4))])
    assert wide.error_kind == "bad_job" and "192 pixels at most" in wide.error
    assert square.finish == "length"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"start": 1}, "overlaps"),
        ({"start": 8}, "end of the prompt"),
        ({"pixels": b"short"}, "does not have 96x32 RGB pixels"),
        ({"rows": 3, "columns": 1}, "does not give 3 rows of 1 tokens"),
    ],
)
def test_a_malformed_image_ends_its_job_alone(engine, change, words):
    job = job_of(text(1), noise(2, 2), text(1), noise(1, 3), text(2))
    bad, good = complete(
        engine, [replace(job, images=(job.images[0], replace(job.images[1], **change))), job]
    )
    assert bad.error_kind == "bad_job" and "image 2" in bad.error and words in bad.error
    assert good.finish == "length"


def test_an_image_past_the_plan_and_scoring_one_are_refused(engine):
    jobs = [job_of(noise(6, 7), text(1)), job_of(noise(1, 1), text(1), prompt_logprobs=True)]
    large, scored = complete(engine, jobs)
    assert "42 tokens, and at most 40" in large.error and "cannot be scored" in scored.error


def test_the_disk_keeps_images_by_their_pixels_and_their_tower(options, tmp_path):
    other_tower = tmp_path / "other.gguf"
    write_mmproj("tiny", other_tower, seed=1)
    plain, job = job_of(text(90, 1)), job_of(text(70), noise(5, 8), text(30), checkpoints=(70,))

    def started(mmproj):
        return closing(Engine.start(replace(options, mmproj=mmproj, cache_disk=2**30)))

    with private_cache(tmp_path / "cache"):
        with started(None) as engine:
            stored = run(engine, plain)
        with started(options.mmproj) as engine:
            read, first = run(engine, plain), run(engine, job)
            assert read.from_disk == 89 and read.tokens == stored.tokens
        with started(options.mmproj) as engine:
            again, other = run(engine, job), run(engine, job_of(text(70), noise(5, 8, seed=1), text(30)))
            assert (again.from_disk, again.encoded, again.tokens) == (139, 0, first.tokens)
            assert (other.cached, other.encoded) == (70, 1)
        with started(str(other_tower)) as engine:
            output = run(engine, job)
            assert (output.from_disk, output.encoded) == (70, 1) and output.tokens != first.tokens


def test_the_tower_is_in_the_memory_plan(options, device):
    backend, allocated = Intercepted(open_backend(device), lambda *_: None), []
    real_allocate, real_load = backend.allocate, backend.load

    def allocate(regions):
        allocated.extend(region.nbytes for region in regions)
        real_allocate(regions)

    def load(weights, progress):
        allocated.extend(map(backend.weight_bytes, weights))
        real_load(weights, progress)

    backend.allocate, backend.load = allocate, load
    with closing(Engine.start(options, backend)) as engine:
        memory = engine.ready.memory
    assert memory["tower"] and sum(allocated) == sum(memory.values()) - memory["scratch"] - memory["runtime"]


def test_an_mmproj_for_another_model_is_refused_or_if_not_required_left_out(options, tmp_path, caplog):
    metadata, tensors = contents(options.mmproj)
    wide = save(tmp_path / "wide.gguf", metadata | {"clip.vision.projection_dim": 1024}, tensors)
    with pytest.raises(SamebitError, match=r"wide.gguf is not an mmproj for tiny.gguf: .* 1024 values"):
        Engine.start(replace(options, mmproj=str(wide)))
    with closing(Engine.start(replace(options, mmproj=str(wide), mmproj_required=False))) as engine:
        assert engine.ready.sight is None and "1024 values" in engine.ready.blind_because
        assert "serving text alone" in caplog.text and run(engine, job_of(text(3))).finish == "length"


def test_a_tower_that_is_not_required_gives_way_to_the_text(engine, options):
    memory = engine.ready.memory
    fixed = sum(memory[part] for part in ("weights", "tower", "activations", "scratch", "states"))
    least = (fixed + memory["kv"] / engine.ready.pages * 12) / (1 - RESERVE)  # room for 768 tokens
    short = replace(options, device_memory=int(least - memory["tower"] * 0.8))
    with pytest.raises(SamebitError, match="does not fit"):
        Engine.start(short)
    tight = replace(options, device_memory=int(1.25 * least), context=None)
    for each, words in ((short, "does not fit"), (tight, "tokens of context would fit")):
        with closing(Engine.start(replace(each, mmproj_required=False))) as blind:
            assert blind.ready.sight is None and words in blind.ready.blind_because


def test_a_job_of_many_socketfuls_comes_in_between_two_steps(monkeypatch):
    monkeypatch.setattr(process, "LONGEST_READ", 60)
    ours, theirs = socket.socketpair()
    message = frame(Submit(0, job_of(noise(40, 40), text(1))))
    with ours, theirs, ThreadPoolExecutor(1) as sender:
        channel = process.Channel(os.dup(theirs.fileno()))
        assert channel.receive(wait=False) is None
        ours.sendall(message[:100])
        sender.submit(ours.sendall, message[100:])
        assert channel.receive(wait=False) == message[4:]
        monkeypatch.setattr(process, "LONGEST_READ", 0.01)
        ours.sendall(message[:100])
        assert channel.receive(wait=False) is None  # a sender that stalls holds no step up
