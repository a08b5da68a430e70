"""The pieces that every backend shares."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
import pytest

from samebit.engine.step.tables import SAMPLE_RECORD
from samebit.kernels import table
from samebit.kernels.cpu.header import header
from samebit.kernels.errors import SamebitError
from samebit.kernels.reference.sampling import gumbel
from samebit.kernels.storage import cached_build, replacing


def test_the_c_header_and_numpy_agree_on_every_field(tmp_path):
    expected = {name: getattr(table, name) for name in ("PAGE_TOKENS", "MAX_TOP_LOGPROBS", "MAX_DRAFTS")}
    for name, record in table.RECORDS.items():
        expected[f"sizeof({name})"] = record.itemsize
        expected |= {f"__builtin_offsetof({name}, {field})": at for field, (_, at) in record.fields.items()}
    source = f"{header()}\nlong values[] = {{{', '.join(expected)}}};"
    subprocess.run(
        ["cc", "-shared", "-xc", "-", "-o", tmp_path / "t.so"], input=source, text=True, check=True
    )
    values = (ctypes.c_long * len(expected)).in_dll(ctypes.CDLL(tmp_path / "t.so"), "values")
    assert dict(zip(expected, values, strict=True)) == expected


def test_the_engine_packs_samples_in_the_tables_order():
    record = np.frombuffer(SAMPLE_RECORD.pack(*range(1, 14)), table.SAMPLE)[0]
    assert [record[name] for name in table.SAMPLE.names[:13]] == list(range(1, 14))


def test_the_noise_is_gumbel_and_unrelated_between_keys():
    tokens = np.arange(200_000)
    draws = np.stack(
        [gumbel(seed, position, tokens) for seed, position in ((0, 0), (0, 1), (1, 0), (2**64 - 1, 0))]
    )
    assert np.allclose(draws.mean(1), np.euler_gamma, atol=0.01) and np.allclose(
        draws.var(1), np.pi**2 / 6, atol=0.03
    )
    assert np.abs(np.corrcoef([*draws[:, 1:], draws[0, :-1]]) - np.eye(5)).max() < 0.01


@pytest.mark.parametrize("damage", [b"", b"junk" * 20])
def test_a_damaged_build_is_made_again(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("SAMEBIT_CACHE", str(tmp_path))
    path = cached_build("k", lambda: b"first")
    assert cached_build("k", lambda: b"second").read_bytes().startswith(b"first")
    path.write_bytes(damage)
    assert cached_build("k", lambda: b"third").read_bytes().startswith(b"third")


def test_a_full_disk_is_named_and_leaves_no_half_written_file(tmp_path):
    with pytest.raises(SamebitError, match="No space left"), replacing(tmp_path / "file") as partial:
        partial.write_text("half")
        Path("/dev/full").write_text("the rest")
    assert not list(tmp_path.iterdir())
