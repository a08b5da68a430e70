"""Installed outside the checkout, from a wheel and from a git URL, samebit serves a model."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.deploy.programs import unavailable
from tests.serving.servers import ROOT, Server
from tests.serving.streams import COMPLETIONS

pytestmark = pytest.mark.slow

UV = [sys.executable, "-m", "uv"]


def run(*command, cwd=None):
    result = subprocess.run([str(word) for word in command], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree, so that changes which are not yet committed are tested too."""
    if not (ROOT / ".git").exists():
        unavailable("this is not a git checkout")
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT).split("\0")[:-1]:
        if (ROOT / name).is_file() or (ROOT / name).is_symlink():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy the working tree"]):
        run("git", *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(*UV, "build", "--wheel", "--python", sys.executable, "--out-dir", folder, repository)
    (path,) = folder.glob("*-py3-none-any.whl")
    return path


def test_the_wheel_holds_every_source_file_and_nothing_outside_its_package(wheel, repository):
    sources = run("git", "ls-files", "server", "engine", "kernels", cwd=repository).split()
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert {f"samebit/{name}" for name in sources if not name.endswith(".md")} <= packed
    assert all(name.startswith("samebit/") for name in packed)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_serves(source, wheel, repository, generated, tmp_path):
    """With the declared requirements alone. The git install goes through the Lemonade executable."""
    programs = tmp_path / "environment/bin"
    run(*UV, "venv", "--python", sys.executable, programs.parent)
    requirement = wheel if source == "wheel" else f"git+{repository.as_uri()}"
    run(*UV, "pip", "install", "--python", programs / "python", requirement, cwd=tmp_path)
    found_at = run(programs / "python", "-I", "-c", "import samebit; print(samebit.__file__)")
    assert found_at.startswith(str(programs.parent))

    program = [programs / "samebit", "serve"] if source == "wheel" else [programs / "samebit-llama-server"]
    command = [*program, "-m", generated("tiny"), "--device", "cpu", "-t", 1, "-c", 512, "--parallel", 2]
    with Server(command, env={"PYTHONPATH": ""}, cwd=tmp_path) as server:
        reply = server.wait_healthy().post(COMPLETIONS, prompt="Hello", max_tokens=4, ignore_eos=True)
        assert reply["usage"]["completion_tokens"] == 4
        assert server.http.get("/").is_success and server.http.get("/page/static/main.js").is_success
        assert "<em>" in server.post("/page/markdown", text="*a*")["open"]
        chat = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 4}
        assert server.post("/v1/chat/completions", **chat, response_format={"type": "json_object"})["choices"]
