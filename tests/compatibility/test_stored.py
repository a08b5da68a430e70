"""The files that each release wrote still open, whole."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.compatibility.product import TUNING, scores
from tests.serving.servers import ROOT


def within(old, new):
    """Whether `new` has all of `old`, and perhaps more fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


def test_plan_records_get_the_same_verdicts(product, release):
    for a, b, verdict in json.loads((release / "verdicts.json").read_text()):
        found = json.loads(product.run("samebit", "explain", release / a, release / b, "--json").stdout)
        assert within(verdict, found), (verdict, found)


@pytest.fixture
def expected(release):
    """A later arithmetic may round the int8 activations differently."""
    return pytest.approx(json.loads((release / "scores.json").read_text()), abs=0.05)


def test_an_imported_model_opens_by_itself(product, release, expected):
    with product.serving(*release.glob("import/*.gguf")) as server:
        assert scores(server) == expected


def test_an_import_gives_the_same_model_with_or_without_the_old_one_in_the_cache(
    product, release, expected, tmp_path
):
    source = shutil.copytree(release / "safetensors", tmp_path / "safetensors")
    others = set(product.cache.glob("imports/*"))
    with product.serving(source) as server:
        assert scores(server) == expected
    (kept,) = set(product.cache.glob("imports/*")) - others
    shutil.rmtree(kept)
    shutil.copytree(release / "import", kept)
    with product.serving(source) as server:
        assert scores(server) == expected


def test_a_tuning_file_is_read_and_keeps_its_choices(product, release, rocm_env):
    """Tuning for another cache type adds choices of its own to the file."""
    (sample,) = release.glob("tuning/*")
    shutil.copytree(sample.parent, product.cache / "tuning", dirs_exist_ok=True)
    log = product.run("samebit", "tune", "-m", product.tiny, *TUNING, "-ctk", "q8_0", **rocm_env).stderr
    assert ", tuned" in log
    before, after = (json.loads(p.read_text()) for p in (sample, product.cache / "tuning" / sample.name))
    assert before["choices"].items() < after["choices"].items()


def test_the_recorder_is_ready_for_the_next_release():
    """It runs so seldom that a helper which has moved would otherwise go unnoticed."""
    command = [sys.executable, "-m", "tests.compatibility.record", "--help"]
    assert "COMMIT" in subprocess.check_output(command, cwd=ROOT, text=True)
