"""Images in `samebit chat`: named, dropped, pasted and piped."""

import os
import subprocess

import pytest

from samebit.server.terminal.images import ChatImages
from tests.api.hosting import hosting
from tests.files.refusals import refused
from tests.images.conftest import pair  # noqa: F401
from tests.images.drawing import chat_part, pattern, saved
from tests.images.seeing import SeeingScript
from tests.serving.servers import PATIENCE, SAMEBIT
from tests.terminal.screen import CTRL_C, Terminal

A, B = pattern(256, 256), pattern(256, 256, seed=1)
CTRL_V = "\x16"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in ("a.png", "Bob's shot 1.PNG"):
        (tmp_path / name).write_bytes(saved(A))
    (tmp_path / "b").write_bytes(saved(B))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize(
    "written",
    [
        "a.png",
        "~/a.png",
        "{}/Bob\\'s\\ shot\\ 1.PNG",
        "'{}/Bob'\\''s shot 1.PNG'",
        '"{}/Bob\'s shot 1.PNG"',
        "file://{}/Bob's%20shot%201.PNG",
    ],
)
def test_a_file_as_people_name_it_and_terminals_drop_it(folder, written):
    content = ChatImages(lambda: True, print).content(f"What's in {written.format(folder)}? Say 'no'.")
    assert content == [text("What's in"), chat_part(A), text("? Say 'no'.")]


def test_what_stays_text_and_what_is_refused(folder):
    told = []
    images = ChatImages(lambda: True, told.append)
    assert images.content("Make c.png from [Image 1] ", "a.png") == "Make c.png from [Image 1] \n\na.png"
    assert not told
    assert images.content(f"{folder}/c.png") == f"{folder}/c.png" and "There is no file" in told.pop()
    assert ChatImages(lambda: False, told.append).content("a.png") == "a.png" and "cannot see" in told.pop()
    (folder / "c.png").write_text("words")
    with refused("c.png is damaged"):
        images.content("c.png")
    os.truncate(folder / "c.png", 33 << 20)
    with refused("limit of 32 MiB"):
        images.content("c.png")


def test_on_a_terminal(pair, folder):  # noqa: F811
    (folder / "wl-paste").write_text(f"#!/bin/sh\ncat {folder}/b\n")
    (folder / "wl-paste").chmod(0o755)
    desktop = {"PATH": f"{folder}:{os.environ['PATH']}", "WAYLAND_DISPLAY": "test"}
    with (
        hosting(SeeingScript(pair[0])) as host,
        Terminal("chat", "--url", host.url, "--no-history", "--image", "b", **desktop) as chat,
    ):

        def shown():
            return [image.pixels for image in host.job.images]

        chat.at_prompt("[Image 1]")
        assert "Attached a.png" in chat.enter("or \x1b[200~'a.png' \x1b[201~?")
        assert shown() == [B.tobytes(), A.tobytes()] and ".png" not in host.prompt
        (folder / "a.png").unlink()
        chat.enter("/retry")
        chat.type(CTRL_V)
        chat.at_prompt("[Image 2]")
        chat.enter("too")
        assert shown() == [B.tobytes(), A.tobytes(), B.tobytes()]
        assert "cannot read a.png" in chat.enter("/image a.png")
        chat.enter("/image Bob's shot 1.PNG", holding="[Image 3]")
        chat.type(CTRL_C)
        chat.at_prompt()
        (folder / "wl-paste").write_text("#!/bin/sh\necho Nothing is copied >&2; exit 1\n")
        chat.type(CTRL_V)
        chat.wait_for("the clipboard holds no image")


@pytest.mark.slow
def test_a_piped_image_reaches_a_server_of_its_own_with_the_folders_tower(pair):  # noqa: F811
    flags = "-m", pair[0].parent, "--device", "cpu", "-t", 1, "-c", 512, "--image-max-tokens", 16
    command = [SAMEBIT, "chat", *map(str, flags), "--max-tokens", "3", "-p", "What is it?"]
    done = subprocess.run(command, input=saved(A), capture_output=True, timeout=PATIENCE)
    assert done.returncode == 0 and done.stdout, done.stderr
