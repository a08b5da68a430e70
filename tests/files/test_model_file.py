import os
import random
import shutil
import struct
import tracemalloc

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as TensorType

from samebit.engine.files import identity
from samebit.engine.files.identity import identity_of
from samebit.engine.files.model_file import ModelFile
from samebit.kernels.errors import SamebitError
from tests.files.refusals import refused
from tests.files.rewriting import contents, floats, save, save_shards, stored

METADATA = {
    "general.architecture": "llama",
    "a.count": 7,
    "a.ratio": 0.5,
    "a.flag": True,
    "a.words": ["één", "", "三"],
    "a.numbers": [3, 1, 2],
}
VALUES = np.random.default_rng(0).standard_normal((2, 3, 64)).astype(np.float32)
TENSORS = {
    "norm": floats("", VALUES[0, 0]),
    "experts": stored("", TensorType.Q8_0, VALUES.shape, gguf.quantize(VALUES, TensorType.Q8_0)),
    "matrix": floats("", VALUES[1]),
}


@pytest.fixture
def small(tmp_path):
    return save(tmp_path / "small.gguf", METADATA, TENSORS)


def test_reads_what_the_gguf_package_reads(generated):
    path = generated("tiny-moe")
    file, reader = ModelFile(path), gguf.GGUFReader(path)
    fields = {key: field.contents() for key, field in reader.fields.items() if not key.startswith("GGUF.")}
    assert {key: np.asarray(value).tolist() for key, value in file.metadata.items()} == fields
    assert list(file.tensors) == [tensor.name for tensor in reader.tensors]
    for theirs in reader.tensors:
        ours = file.tensors[theirs.name]
        assert (ours.type, ours.shape, ours.nbytes) == (
            theirs.tensor_type,
            tuple(theirs.shape[::-1]),
            theirs.n_bytes,
        )
        assert ours.read(0, ours.rows).tobytes() == theirs.data.tobytes()


def test_rows_are_numbered_across_experts(small):
    tensor = ModelFile(small).tensors["experts"]
    assert np.array_equal(tensor.read(2, 3), gguf.quantize(VALUES.reshape(6, 64)[2:5], TensorType.Q8_0))
    np.testing.assert_allclose(tensor.values(), VALUES, atol=0.02)


def test_any_shard_opens_the_whole_model(tmp_path, small):
    paths = save_shards(tmp_path, METADATA, TENSORS, 3)
    for path in paths:
        file = ModelFile(path)
        assert (file.path, file.paths) == (paths[0], paths)
        assert identity_of(file) == identity_of(ModelFile(small))


def test_faults_of_shards_are_named(tmp_path):
    paths = save_shards(tmp_path, METADATA, TENSORS, 3)
    with refused("one of 3 shards"):
        ModelFile(shutil.copy(paths[0], tmp_path / "renamed.gguf"))
    save(paths[1], {"split.no": 1, "split.count": 3})
    with refused("hold 2 tensors, not 3"):
        ModelFile(paths[0])
    save(paths[1], {"split.no": 1, "split.count": 3}, {"norm": TENSORS["norm"]})
    with refused("repeats the tensor 'norm'"):
        ModelFile(paths[0])
    shutil.copy(paths[2], paths[1])
    with refused("00002-of-00003.gguf does not hold shard 2 of 3"):
        ModelFile(paths[0])
    paths[1].unlink()
    with refused("shard 2 of 3 is missing: .*00002-of-00003"):
        ModelFile(paths[0])


def patched(data, offset, form, value):
    return data[:offset] + struct.pack(form, value) + data[offset + struct.calcsize(form) :]


def after(data, text):
    return data.index(text) + len(text)


DAMAGE = {
    "is empty": lambda data: b"",
    "is not a GGUF file": lambda data: b"PK\3\4" + data,
    "Git LFS pointer": lambda data: b"version https://git-lfs.github.com/spec/v1\n",
    "web page": lambda data: b"<!DOCTYPE html><html>",
    "version 1": lambda data: patched(data, 4, "<I", 1),
    "big-endian": lambda data: patched(data, 4, ">I", 3),
    "claims [0-9,]+ tensors": lambda data: patched(data, 8, "<Q", 1 << 60),
    "claims [0-9,]+ keys": lambda data: patched(data, 16, "<Q", 1 << 60),
    "claims [0-9,]+ strings in 'a.words'": lambda data: patched(
        data, after(data, b"a.words") + 8, "<Q", 1 << 40
    ),
    "header runs past": lambda data: patched(data, after(data, b"a.numbers") + 8, "<Q", 1 << 40),
    "truncated: it has": lambda data: data[:-1],
    "the key 'a.count' twice": lambda data: data.replace(b"a.ratio", b"a.count"),
    "no general.architecture": lambda data: data.replace(b"general.", b"special."),
    "'norm' claims 9 dimensions": lambda data: patched(data, after(data, b"norm"), "<I", 9),
    "'norm' in the unsupported type TQ1_0": lambda data: patched(data, after(data, b"norm") + 12, "<I", 34),
    "'norm' in the unsupported type 999": lambda data: patched(data, after(data, b"norm") + 12, "<I", 999),
    r"'experts' has shape \[2, 3, 48\]": lambda data: patched(data, after(data, b"experts") + 4, "<Q", 48),
    "overlap": lambda data: patched(data, after(data, b"norm") + 4, "<Q", 128),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named(small, message):
    small.write_bytes(DAMAGE[message](small.read_bytes()))
    with refused(f"small.gguf .*{message}"):
        ModelFile(small)


def test_arrays_may_nest_to_a_limit(tmp_path):
    file = ModelFile(save(tmp_path / "nested.gguf", {"general.pairs": [["a", "b"], ["c"]], "after": 7}))
    assert (file.metadata["general.pairs"], file.metadata["after"]) == ((["a", "b"], ["c"]), 7)
    assert identity_of(file)
    with refused("'deep' nests more than 8 arrays"):
        ModelFile(save(tmp_path / "deep.gguf", {"deep": [[[[[[[[[1]]]]]]]]]}))


def test_what_is_no_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, message in [("absent", "No such file"), ("pipe", "is not a file"), (".", "is not a file")]:
        with refused(message):
            ModelFile(tmp_path / path)


def test_truncation_after_opening_is_an_error(small):
    tensor = ModelFile(small).tensors["matrix"]
    os.truncate(small, small.stat().st_size - 10)
    with refused("truncated while"):
        tensor.values()


def test_every_truncation_is_refused(small):
    for size in reversed(range(small.stat().st_size)):
        os.truncate(small, size)
        with refused("small.gguf is"):
            ModelFile(small)


def test_fuzzed_headers_open_or_give_one_line_in_little_memory(small):
    data, rng, opened = small.read_bytes(), random.Random(0), 0
    header_size = ModelFile(small).shards[0].header.data_start
    extremes = [0, 1, 9, 255, 65_536, 4_000_000, 1 << 31, 1 << 32, 1 << 63, (1 << 64) - 1]
    tracemalloc.start()
    try:
        for _ in range(3000):
            fuzzed = data
            for _ in range(rng.randint(1, 3)):
                form, value = rng.choice([("B", rng.randrange(256)), ("<Q", rng.choice(extremes))])
                fuzzed = patched(fuzzed, rng.randrange(header_size), form, value)
            with small.open("r+b") as file:
                file.write(fuzzed)
            try:
                tensors = ModelFile(small).tensors.values()
            except SamebitError as error:
                assert len(str(error).splitlines()) == 1
            else:
                opened += 1
                assert all(tensor.read(0, tensor.rows).size == tensor.nbytes for tensor in tensors)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()
    assert 50 < opened < 2500


def test_identity_is_a_fixed_function_of_the_contents(tmp_path):
    tensors = {"ramp": floats("", np.arange(64.0))}
    assert identity_of(ModelFile(save(tmp_path / "a.gguf", METADATA, tensors)))[:16] == "1dd881ff7cd402ce"
    reordered = dict(reversed(METADATA.items()))
    assert identity_of(ModelFile(save(tmp_path / "b.gguf", reordered, tensors)))[:16] == "1dd881ff7cd402ce"


def test_identity_changes_with_any_weight_or_key(small, tmp_path, monkeypatch):
    monkeypatch.setattr(identity, "PIECE_BYTES", 100)
    file, data = ModelFile(small), small.read_bytes()
    seen = [identity_of(file)]
    for tensor in file.tensors.values():
        for offset in (tensor.offset, tensor.offset + tensor.nbytes // 2, tensor.offset + tensor.nbytes - 1):
            (tmp_path / "edited").write_bytes(patched(data, offset, "B", data[offset] ^ 1))
            seen.append(identity_of(ModelFile(tmp_path / "edited")))
    metadata, tensors = contents(small)
    seen.append(
        identity_of(ModelFile(save(tmp_path / "edited", metadata | {"a.numbers": [3, 1, 3]}, tensors)))
    )
    assert len(set(seen)) == len(seen)


def test_identity_is_remembered_until_the_file_changes(small, cache, monkeypatch):
    monkeypatch.setattr(identity, "REMEMBER_ABOVE_BYTES", 0)
    hashed, content_digest = [], identity.content_digest
    monkeypatch.setattr(identity, "content_digest", lambda file: hashed.append(file) or content_digest(file))
    first = identity_of(ModelFile(small))
    assert (identity_of(ModelFile(small)), len(hashed)) == (first, 1)

    (note,) = (cache / "identities").iterdir()
    note.write_text(note.read_text().replace(first[:8], "00000000"))
    assert (identity_of(ModelFile(small)), len(hashed)) == (first, 2)

    status = small.stat()
    while small.stat().st_ctime_ns == status.st_ctime_ns:  # file times tick every few milliseconds
        small.write_bytes(small.read_bytes()[:-1] + b"\1")
        os.utime(small, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert identity_of(ModelFile(small)) != first


def test_identity_needs_no_cache(small, cache, monkeypatch):
    expected = identity_of(ModelFile(small))
    monkeypatch.setattr(identity, "REMEMBER_ABOVE_BYTES", 0)
    cache.write_text("a file where the folder should be")
    assert identity_of(ModelFile(small)) == expected
