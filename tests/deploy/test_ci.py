"""The lock file follows pyproject.toml, and the hosted workflow is valid and runs .ci/run."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.deploy.programs import from_conda
from tests.serving.servers import ROOT

LOCK = "requirements.lock"
WORKFLOW = ROOT / ".github/workflows/ci.yml"


def pins(folder):
    return set(re.findall(r"^\w\S*==\S+", (folder / LOCK).read_text(), re.MULTILINE))


@pytest.fixture
def project(tmp_path):
    for name in ("Makefile", "pyproject.toml", LOCK):
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def changed_by_locking(project):
    command = ["make", "lock", f"BIN={Path(sys.executable).parent}", "ARGS="]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return sorted(pins(project) ^ pins(ROOT))


def test_the_lock_is_in_step_with_pyproject(project):
    assert changed_by_locking(project) == [], "run `make lock`"


def test_a_requirement_that_has_gone_leaves_the_lock(project):
    declared = project / "pyproject.toml"
    declared.write_text(declared.read_text().replace('"pytest-timeout",', ""))
    assert [pin.partition("==")[0] for pin in changed_by_locking(project)] == ["pytest-timeout"]


def test_the_lock_has_hashes_and_suits_any_index():
    text = (ROOT / LOCK).read_text()
    entries = re.findall(r"^[^#\s].*", text.replace("\\\n", ""), re.MULTILINE)
    assert entries and all(re.match(r"[\w.-]+==.* --hash=sha256:", entry) for entry in entries)
    assert "/" not in text


def test_the_workflow_is_valid():
    done = subprocess.run([from_conda("actionlint"), WORKFLOW], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_workflow_runs_the_script_on_debian_with_micromamba():
    (job,) = yaml.safe_load(WORKFLOW.read_text())["jobs"].values()
    *preparation, last = job["steps"]
    assert job["container"]["image"].startswith("debian:") and last == {"run": ".ci/run"}
    assert any("setup-micromamba" in step.get("uses", "") for step in preparation)
