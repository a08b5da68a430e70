"""The cache on disk, under real engines. Whatever happens to its files, a reply has a cold one's bits."""

import errno
import fcntl
import os
import re
import resource
import shutil
import stat
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import numpy as np
import pytest
from msgspec.structs import replace

from samebit.engine.cache.disk import entry, pieces, restoring
from samebit.engine.cache.disk.folder import DiskFolder
from samebit.engine.core import Engine
from samebit.engine.files.locate import locate_model
from samebit.engine.files.synthetic import write_assistant
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Cancel, DropCache, Job, Output, Sampling, Submit
from samebit.engine.verify.probes import complete, merge
from samebit.kernels.cpu.backend import CpuBackend, available_routes
from samebit.kernels.table import PAGE_TOKENS
from tests.engine import disk_speed
from tests.engine.disk_folders import private_cache, size_of, stored_files
from tests.engine.test_same_bits import assert_tiled
from tests.files.dflash import write_dflash
from tests.files.safetensors_models import write_safetensors_model

CONTEXT = 448
AMPLE = 2**30


@pytest.fixture
def folder(tmp_path):
    with private_cache(tmp_path / "cache") as prefixes:
        yield prefixes


@pytest.fixture(scope="module")
def models(generated, tmp_path_factory, device):
    """Options by the kind of model."""
    source = tmp_path_factory.mktemp("llama")
    write_safetensors_model(source, "llama")
    paths = {"plain": locate_model(str(source)), "hybrid": generated("tiny"), "deep": generated("tiny-deep")}
    paths["sliding"] = generated("tiny-gpt-oss")
    paths["mamba"] = generated("tiny-nemotron", True)
    paths["rings"] = generated("tiny-lfm2")
    paths["sparse"] = generated("tiny-flash-next", True)
    paths |= {"latent": generated("tiny-glm-flash", True), "assisted": generated("tiny-gemma4-e")}
    common = {"device": device, "threads": 1, "context": CONTEXT, "parallel": 3, "cache_disk": AMPLE}
    options = {kind: EngineOptions(model=str(path), **common) for kind, path in paths.items()}
    write_assistant("tiny-gemma4-e", assistant := tmp_path_factory.mktemp("assistant") / "mtp.gguf")
    return options | {"assisted": replace(options["assisted"], draft_model=str(assistant))}


def started(options, **changes):
    return closing(Engine.start(replace(options, **changes)))


def job_of(length, seed=0, **fields):
    prompt = np.random.default_rng(seed).integers(256, size=length).tolist()
    sampling = Sampling(temperature=1, seed=seed)
    return Job(**{"prompt": prompt, "max_tokens": 4, "sampling": sampling, "top_logprobs": 2, **fields})


def run(engine, job):
    """Returns when all is saved."""
    return complete(engine, [job])[0]


def from_disk_alone(engine, job):
    engine.cache.drop_idle()
    return run(engine, job)


def traffic_of(engine, job):
    engine.handle(Submit(0, job))
    total, counts = Output(0), Counter()
    while engine.busy:
        step = engine.step()
        merge(total, step.outputs)
        counts.update(
            {name: getattr(step.disk, name) for name in step.disk.__struct_fields__} if step.disk else {}
        )
    return total, counts


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def flip_a_bit(path, others, rng, within=None):
    data = path.read_bytes()
    at = int(rng.integers(within) if within else rng.integers(len(data) // 2, len(data)))
    overwrite(path, at, bytes([data[at] ^ 1 << int(rng.integers(8))]))


def replace_with(make):
    def fault(path, others, rng):
        path.unlink()
        make(path, others[rng.integers(len(others))])

    return fault


FAULTS = {
    "a bit of a piece": flip_a_bit,
    "a bit of the head": lambda path, others, rng: flip_a_bit(path, others, rng, within=150),
    "cut short": lambda path, others, rng: os.truncate(path, int(rng.integers(path.stat().st_size))),
    "emptied": lambda path, others, rng: os.truncate(path, 0),
    "lengthened": lambda path, others, rng: overwrite(path, path.stat().st_size, b"\0"),
    "a lost block": lambda path, others, rng: overwrite(path, 8192, bytes(4096)),
    "noise": lambda path, others, rng: path.write_bytes(rng.bytes(path.stat().st_size)),
    "newer": lambda path, others, rng: overwrite(path, len(entry.MAGIC), bytes([entry.FORMAT + 1])),
    "another's bytes": replace_with(lambda path, other: shutil.copy(other, path)),
    "a link": replace_with(lambda path, other: path.symlink_to(other)),
    "a pipe": replace_with(lambda path, other: os.mkfifo(path)),
    "a folder": replace_with(lambda path, other: path.mkdir()),
    "deleted": replace_with(lambda path, other: None),
}


def damage_some(rng, folder):
    for _ in range(rng.integers(4)):
        files = [path for path in stored_files(folder) if stat.S_ISREG(path.lstat().st_mode)]
        files = [path for path in files if path.stat().st_size > 8192]
        if len(files) > 1:
            victim = files.pop(rng.integers(len(files)))
            list(FAULTS.values())[rng.integers(len(FAULTS))](victim, files, rng)


def draw_turns(rng, baseline, chats):
    """Follow-ups, edits, repeats and new chats, each with its cold reply."""
    jobs, expected = [], []
    for index in range(4):
        history = chats[0] if chats else []
        if index:
            history = chats[rng.integers(len(chats))] if rng.random() < 0.8 else []
            history = history[: rng.choice([len(history), rng.integers(len(history) + 1)])]
        added = rng.choice([0, 1, 20, 70]) if history else rng.choice([65, 128, 200])
        job = job_of(added, int(rng.integers(2**32)), max_tokens=int(rng.choice([1, 5, 12])), record=True)
        prompt = (history + job.prompt)[: CONTEXT - 20]
        jobs.append(replace(job, prompt=prompt, checkpoints=(int(rng.integers(len(prompt))),)))
        expected.append(run(baseline, replace(jobs[-1], use_cache=False, checkpoints=())))
        chats.append(prompt + [token.id for token in expected[-1].tokens])
    return jobs, expected


def serve_overlapping(rng, engine, jobs, damage):
    """Some jobs are cancelled and sent again. It returns when the last has ended, saved or not."""
    totals, arrivals = [Output(index) for index in range(len(jobs))], rng.integers(12, size=len(jobs))
    cancelled_at, damaged_at, step = arrivals + rng.integers(8, size=len(jobs)), rng.integers(40), 0
    while not all(total.finish for total in totals):
        for index, job in enumerate(jobs):
            if step == arrivals[index]:
                engine.handle(Submit(index, job))
            elif step == cancelled_at[index] and not totals[index].tokens:
                engine.handle(Cancel(index))
        if step == damaged_at and not engine.disk.saving and not engine.disk.restoring:
            damage()
        for output in engine.step(undisturbed=lambda: True).outputs:
            if merge(totals[output.id], [output]).finish == "cancelled":
                totals[output.id] = Output(output.id)
                engine.handle(Submit(output.id, jobs[output.id]))
        engine.admission.check_integrity()
        step += 1
    return totals


@pytest.mark.parametrize(
    ("kind", "draft", "key_type", "value_type"),
    [
        ("deep", "mtp", "f16", "f16"),
        ("hybrid", "mtp", "q8_0", "q8_0"),
        ("hybrid", "none", "f16", "q8_0"),
        ("sparse", "mtp", "q8_0", "f16"),
        pytest.param("rings", "ngram", "f16", "f16", marks=pytest.mark.slow),
        ("mamba", "mtp", "q8_0", "f16"),
        ("plain", "ngram", "f16", "f16"),
        ("plain", "none", "q8_0", "q8_0"),
        ("sliding", "ngram", "f16", "f16"),
        ("sliding", "none", "q8_0", "q8_0"),
        ("latent", "mtp", "q8_0", "q8_0"),
        pytest.param("latent", "mtp", "f16", "f16", marks=pytest.mark.slow),
        pytest.param("assisted", "mtp", "f16", "f16", marks=pytest.mark.slow),
    ],
)
def test_replies_across_restarts_and_faults_equal_cold_ones(
    models, folder, monkeypatch, kind, draft, key_type, value_type
):
    if key_type == "q8_0":  # a page in several pieces, as on large models, and few blocks to carry them
        monkeypatch.setattr(pieces, "LARGEST_PIECE", 2**15)
        monkeypatch.setattr(pieces, "MOST_BLOCKS", 6)
    options = replace(models[kind], draft=draft, key_type=key_type, value_type=value_type)
    rng, chats, restored = np.random.default_rng([*f"{kind}{draft}{key_type}".encode()]), [], 0
    with started(options, draft="none", cache_disk=None) as baseline:
        for life in range(4):
            jobs, expected = draw_turns(rng, baseline, chats)
            sizes = {
                "batch_tokens": int(rng.choice([48, 256])),
                "cache_tokens": int(rng.choice([CONTEXT, 2048])) if life else 2048,
                "checkpoints": int(rng.choice([2, 16])) if life else 32,
                "cache_disk": AMPLE if life != 2 else 2**19 if kind == "plain" else 2**24,
            }
            # The first life leaves something whole to restore. What is damaged later depends on timing.
            damage = partial(damage_some, np.random.default_rng(life), folder) if life else lambda: None
            with started(options, **sizes) as engine:
                totals = serve_overlapping(rng, engine, jobs, damage if life > 1 else lambda: None)
                if life != 1:  # which stops in mid-write
                    engine.flush(600)
            assert size_of(folder) <= sizes["cache_disk"]
            for job, wanted, got in zip(jobs, expected, totals, strict=True):
                assert (got.tokens, got.finish) == (wanted.tokens, "length"), sizes
                assert_tiled(got.spans, len(job.prompt) + len(got.tokens) - 1)
                restored += got.from_disk
            damage()
    assert restored


@pytest.mark.parametrize("kind", ["plain", "hybrid", "sliding"])
def test_a_restart_resumes_a_chat_and_writes_no_page_again(models, folder, kind):
    first = job_of(200, record=True, max_tokens=30)
    with started(models[kind]) as engine:
        cold = run(engine, first)
        second = replace(first, prompt=first.prompt + [token.id for token in cold.tokens] + [7] * 40)
        expected = run(engine, replace(second, use_cache=False))
    before = {path: path.stat().st_ino for path in stored_files(folder)}
    with started(models[kind]) as engine:
        got, traffic = traffic_of(engine, second)
        again = run(engine, second)
    assert got.tokens == again.tokens == expected.tokens
    assert got.cached == got.from_disk == got.spans[0].from_disk == (192 if kind == "plain" else 229)
    assert got.spans[0].computed_by[0] == replace(cold.spans[0], end=min(cold.spans[0].end, got.cached))
    assert (again.cached, again.from_disk) == (len(second.prompt) - 1, 0)
    assert {path: path.stat().st_ino for path in before} == before
    added = set(stored_files(folder)) - set(before)
    assert traffic["written"] == sum(path.stat().st_size for path in added) > 0 and traffic["read"]
    assert len(stored_files(folder, "pages")) == 299 // PAGE_TOKENS
    assert {stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.rglob("*"))} == {0o600, 0o700}


def test_busy_steps_write_only_their_share_and_a_flush_saves_even_a_half_read_prompt(
    models, folder, monkeypatch
):
    monkeypatch.setattr("samebit.engine.cache.disk.tier.SAVING_SHARE", 0)
    job = job_of(300)
    with started(models["hybrid"], batch_tokens=100) as engine:
        engine.handle(Submit(0, job))
        assert sum(engine.step().outputs[0].computed for _ in range(2)) == 200
        assert engine.disk.saving and not stored_files(folder)
        engine.flush(600)
    with started(models["hybrid"]) as engine:
        got, cold = run(engine, job), run(engine, replace(job, use_cache=False))
    assert got.from_disk == 200 and got.tokens == cold.tokens


@pytest.mark.parametrize("draft", ["mtp", "dflash"])
def test_the_drafter_goes_on_as_if_it_had_never_stopped(models, generated, folder, draft):
    job, model = job_of(150, max_tokens=30, record=True), generated("tiny", True)
    drafter = (
        str(write_dflash(folder.parent / "dflash.gguf", model, second=True)) if draft == "dflash" else None
    )
    options = {"model": str(model), "draft_model": drafter, "draft": draft, "draft_max": 3, "copy_max": 0}
    with started(models["hybrid"], **options) as engine:
        cold = run(engine, job)
        run(engine, job_of(400, seed=1, use_cache=False))
        got = from_disk_alone(engine, job)
    assert got.from_disk == 149 and (got.accepted if draft == "mtp" else got.drafted)
    assert [span.drafted for span in got.spans if span.drafted] == [
        s.drafted for s in cold.spans if s.drafted
    ]


@pytest.mark.parametrize(("kind", "where"), [("plain", "pages"), ("hybrid", "pages"), ("hybrid", "states")])
def test_every_fault_is_a_miss_and_is_mended(models, folder, kind, where):
    job, rng = job_of(130, max_tokens=1), np.random.default_rng(0)
    with started(models[kind], draft="none") as engine:
        run(engine, job_of(130, seed=1, max_tokens=1))
        spare = stored_files(folder, where)[0].rename(folder.parent / "spare")
        shutil.rmtree(folder)
        cold = run(engine, job)
        for name, fault in FAULTS.items():
            for path in stored_files(folder, where):
                fault(path, [spare], rng)
            engine.cache.drop_idle()
            missed, traffic = traffic_of(engine, job)
            mended = from_disk_alone(engine, job)
            assert missed.tokens == mended.tokens == cold.tokens, name
            assert missed.from_disk < 128 <= mended.from_disk, name
            assert bool(traffic["read_faults"]) == (name != "deleted"), name


def test_an_abandoned_read_of_a_damaged_page_leaves_the_mended_one(models, folder, monkeypatch):
    job, mended, late = job_of(130, max_tokens=1), threading.Event(), threading.Event()
    read_piece = restoring.read_piece

    def second_page_is_late(path, *rest):
        try:
            return read_piece(path, *rest)
        finally:
            if path == second:
                late.set()
                mended.wait(600)
            else:
                late.wait(600)

    with started(models["plain"], draft="none") as engine:
        run(engine, job)
        second = min(stored_files(folder, "pages"), key=lambda path: path.stat().st_mtime_ns)
        for path in stored_files(folder, "pages"):
            path.write_bytes(b"damaged")
        with monkeypatch.context() as patch:
            patch.setattr(restoring, "read_piece", second_page_is_late)
            assert from_disk_alone(engine, job).from_disk == 0
        mended.set()
        engine.disk._restorer._readers.shutdown()  # the late read has ended
    with started(models["plain"], draft="none") as engine:
        assert run(engine, job).from_disk == 128


def test_a_damaged_state_gives_way_to_an_earlier_one_or_to_memory(models, folder):
    job = job_of(300, max_tokens=1, checkpoints=(100,))
    with started(models["hybrid"]) as engine:
        cold = run(engine, job)

        def damage_the_deepest():
            (path,) = folder.glob("states/*-299-*")
            overwrite(path, path.stat().st_size - 1, bytes([path.read_bytes()[-1] ^ 1]))

        damage_the_deepest()
        earlier = from_disk_alone(engine, job)
        from_disk_alone(engine, replace(job, prompt=[*job.prompt[:100], 256]))
        damage_the_deepest()  # in its last piece, when the others have overwritten the state from memory
        from_memory = run(engine, job)
    assert earlier.tokens == from_memory.tokens == cold.tokens
    assert (earlier.cached, earlier.from_disk, from_memory.cached, from_memory.from_disk) == (
        100,
        100,
        100,
        0,
    )


def test_a_drafter_never_gets_another_ones_keys(models, folder):
    job, own = job_of(130, max_tokens=2), models["hybrid"]
    for second, expected in ((False, 0), (True, 0), (False, 129)):
        drafter = write_dflash(folder.parent / f"dflash-{second}.gguf", own.model, second)
        with started(own, draft="dflash", draft_model=str(drafter), draft_max=3) as engine:
            assert run(engine, job).from_disk == expected


def test_other_models_and_layouts_share_the_folder_but_no_file(models, generated, folder):
    job, own = job_of(130, max_tokens=2), models["hybrid"]
    others = [
        {"model": str(generated("tiny", True))},
        {"key_type": "q8_0"},
        {"draft": "none"},
        {"draft_max": 2},
        {"copy_max": 9},
    ]
    replies = []
    for changes in [{}, *others, {"parallel": 1, "batch_tokens": 32, "context": 200}]:
        with started(own, **changes) as engine:
            replies.append(run(engine, job))
    assert [reply.from_disk for reply in replies] == [0, 0, 0, 0, 0, 0, 129]
    assert replies[0].tokens == replies[-1].tokens


def test_processors_that_lay_out_states_differently_do_not_mix_them(models, folder):
    job, replies = job_of(70, max_tokens=2), []
    for route in (available_routes()[0], "portable"):
        with closing(Engine.start(models["hybrid"], CpuBackend(1, route))) as engine:
            replies.append(run(engine, job).tokens)
    assert replies[0] == replies[1]


def test_nothing_is_stored_unless_asked_for(models, folder):
    job = job_of(200)
    with started(models["plain"], cache_disk=None) as engine:
        run(engine, job)
    assert not folder.exists()
    with started(models["plain"]) as engine:
        run(engine, replace(job, use_cache=False))
        run(engine, job_of(200, seed=1, pooling="last", max_tokens=0))
        assert not stored_files(folder)
        run(engine, job)
        assert from_disk_alone(engine, replace(job, use_cache=False)).cached == 0
        assert from_disk_alone(engine, job).cached == 192


def test_erasing_the_cache_erases_this_models_files(models, folder):
    job = job_of(200)
    with started(models["plain"]) as engine:
        run(engine, job)
    others = stored_files(folder)
    with started(models["hybrid"]) as engine:
        engine.handle(Submit(0, job))
        while not any(output.finish for output in engine.step().outputs):
            pass
        engine.handle(DropCache())  # with its last files still to be written
        assert run(engine, job).cached == 0
        engine.handle(DropCache())
        complete(engine, [])
    assert stored_files(folder) == others and not list(folder.glob("partial/*"))


@pytest.mark.parametrize("kind", ["plain", "hybrid"])
def test_a_chat_that_the_next_one_evicts_at_once_is_saved_first(models, folder, kind, monkeypatch):
    monkeypatch.setattr("samebit.engine.step.admission.LONGEST_WAIT_FOR_SAVING", 600)
    first, second = job_of(400, max_tokens=1), job_of(440, seed=1, max_tokens=1)
    with started(models[kind], cache_tokens=CONTEXT, parallel=1) as engine:
        cold = complete(engine, [first, second])[0]
        got = run(engine, first)
    assert got.tokens == cold.tokens and got.from_disk >= 384


def test_the_limit_holds_among_servers_and_the_ends_of_old_chats_go_first(models, folder):
    limit, jobs = (
        1200 * 1024,
        [job_of(400, seed, max_tokens=1) for seed in range(3)],
    )  # room for 16 pages, of 18
    with started(models["plain"], cache_disk=limit) as a, started(models["plain"], cache_disk=limit) as b:
        for engine, job in ((a, jobs[0]), (b, jobs[1]), (b, jobs[0]), (a, jobs[2])):
            run(engine, job)
            assert size_of(folder) <= limit
        found = [from_disk_alone(b, jobs[index]).from_disk for index in (2, 0, 1)]
    assert found[:2] == [384, 384] and 0 < found[2] < 384
    with started(models["plain"], cache_disk=limit // 4) as engine:  # less than one chat
        assert from_disk_alone(engine, jobs[1]).from_disk and size_of(folder) <= limit // 4
        assert from_disk_alone(engine, jobs[1]).from_disk == 3 * PAGE_TOKENS


@contextmanager
def files_limited(folder, monkeypatch):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextmanager
def patched(monkeypatch, target, name, value):
    with monkeypatch.context() as patch:
        patch.setattr(target, name, value)
        yield


def nearly_full(folder, monkeypatch):
    usage = shutil.disk_usage(folder)._replace(free=2**20)
    return patched(monkeypatch, shutil, "disk_usage", lambda path: usage)


def full_in_mid_write(folder, monkeypatch):
    def add(self, file, piece):
        file.write(piece[:100])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    return patched(monkeypatch, entry.EntryWriter, "add", add)


@contextmanager
def no_folder(folder, monkeypatch):
    folder.rename(folder.with_name("aside"))
    folder.touch()
    yield
    folder.unlink()
    folder.with_name("aside").rename(folder)


@pytest.mark.parametrize("fault", [files_limited, nearly_full, full_in_mid_write, no_folder])
def test_a_disk_that_takes_nothing_stops_only_the_writing(models, folder, fault, monkeypatch, caplog):
    old, new = job_of(130), job_of(130, seed=1)
    with started(models["hybrid"]) as engine:
        expected = [run(engine, old).tokens, run(engine, replace(new, use_cache=False)).tokens]
        files = stored_files(folder)
        engine.cache.drop_idle()
        with fault(folder, monkeypatch):
            (read, _), (unsaved, traffic) = traffic_of(engine, old), traffic_of(engine, new)
            run(engine, new)
        assert [read.tokens, unsaved.tokens] == expected and bool(read.from_disk) == (fault is not no_folder)
        assert traffic["write_faults"] and caplog.text.count("prompts are not saved") == 1
        assert stored_files(folder) == files and not list(folder.glob("partial/*"))
        run(engine, new)
        assert from_disk_alone(engine, new).from_disk == 129


@pytest.fixture
def hanging_reads(monkeypatch):
    """Reads wait until the event is set."""
    released, read_piece = threading.Event(), restoring.read_piece
    monkeypatch.setattr(restoring, "read_piece", lambda *args: released.wait(600) and read_piece(*args))
    yield released
    released.set()


def test_other_streams_flow_while_a_restore_waits(models, folder, hanging_reads, monkeypatch):
    monkeypatch.setattr(restoring, "LONGEST_STALL", 600)
    monkeypatch.setattr(restoring, "GRACE", 600)
    job, stream = job_of(200), job_of(5, max_tokens=20)
    with started(models["hybrid"]) as engine:
        cold, totals = run(engine, job), [Output(0), Output(1)]
        engine.cache.drop_idle()
        engine.handle(Submit(0, job))
        engine.handle(Submit(1, stream))
        while engine.busy:
            for output in engine.step().outputs:
                merge(totals[output.id], [output])
            if totals[1].finish and not hanging_reads.is_set():
                assert totals[0].cached is None
                hanging_reads.set()
    assert totals[0].tokens == cold.tokens and totals[0].from_disk == 199


def test_a_disk_that_hangs_is_given_up_and_then_left_alone(
    models, folder, hanging_reads, monkeypatch, caplog
):
    monkeypatch.setattr(restoring, "LONGEST_STALL", 0.5)
    monkeypatch.setattr("samebit.engine.cache.disk.speeds.LEAST_TIMED_SECONDS", 0)
    job = job_of(200)
    with started(models["hybrid"]) as engine:
        cold, waited, spared = run(engine, job), from_disk_alone(engine, job), from_disk_alone(engine, job)
        hanging_reads.set()
    assert cold.tokens == waited.tokens == spared.tokens and waited.cached == spared.cached == 0
    assert caplog.text.count("slower than computing") == 1


def test_a_new_engine_gives_up_a_restore_that_is_slower_than_its_writer_computed(
    models, folder, monkeypatch, caplog
):
    job, read_piece, turns = job_of(400), restoring.read_piece, threading.Semaphore(1)
    with started(models["plain"]) as engine:
        monkeypatch.setattr(engine.disk.speeds, "computed", lambda rows, seconds: None)
        engine.disk.speeds.token_seconds = 1e-9
        cold = run(engine, job)
    monkeypatch.setattr(restoring, "GRACE", 0)
    monkeypatch.setattr(restoring, "READERS", 1)
    monkeypatch.setattr(restoring, "LONGEST_STALL", 600)
    monkeypatch.setattr(restoring, "read_piece", lambda *args: turns.acquire() and read_piece(*args))
    monkeypatch.setattr("samebit.engine.cache.disk.speeds.NEGLIGIBLE", 0)
    with started(models["plain"]) as engine:
        got = run(engine, job)
        turns.release(10)
    assert (
        got.tokens == cold.tokens and got.from_disk == PAGE_TOKENS and "slower than computing" in caplog.text
    )


def test_it_restores_only_where_that_beats_computing(models, folder):
    job = job_of(200)
    with started(models["hybrid"]) as engine:
        run(engine, job)
        speeds, restored = engine.disk.speeds, []
        speeds.read(10**6, 1.0)  # the state alone takes over a second
        for token_seconds in (1e-4, 1.0):
            for _ in range(100):
                speeds.computed(100, 100 * token_seconds)
            restored.append(from_disk_alone(engine, job).from_disk)
    assert restored == [0, 199]


def test_what_a_killed_writer_left_goes_and_what_a_live_one_writes_stays(folder):
    shared = DiskFolder(folder, 2**20)
    killed, live = shared.create(400_000, 1), shared.create(400_000, 1)
    assert shared.create(400_000, 1) is None
    killed.file.close()
    (folder / "usage").write_bytes(b"\0" * 16)
    third = shared.create(400_000, 1)
    assert sorted(folder.glob("partial/*")) == sorted([live.path, third.path])
    live.discard()
    third.discard()


def test_writers_that_race_never_pass_the_limit(folder):
    limit = 2**20

    def write(writer):
        own, sizes = DiskFolder(folder, limit), []
        for index in range(60):
            if made := own.create(70_000, index):
                made.file.write(bytes(70_000))
                made.file.flush()
                own.publish(made, f"pages/{writer}-{index}", index)
            with (folder / "usage").open() as usage:
                fcntl.flock(usage, fcntl.LOCK_EX)  # so that the folder holds still
                sizes.append(size_of(folder))
        return max(sizes)

    with ThreadPoolExecutor(4) as writers:
        assert limit / 2 < max(writers.map(write, range(4))) <= limit


def test_the_benchmark_runs(models, device, capsys):
    arguments = ["-m", models["hybrid"].model, "--device", device, "-t", "1", "--tokens", "200"]
    assert disk_speed.main([*arguments, "--seconds", "0.05", "--rounds", "1"]) == 0
    printed = capsys.readouterr().out
    assert re.findall(r"(\d+) tokens from disk; bits equal", printed) == ["169", "170"]
    assert "writing costs decode" in printed
