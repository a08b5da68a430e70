"""`samebit chat` on a pseudo-terminal and in pipes: with scripted replies, and with a server of its own."""

import os
import shutil
import signal
import subprocess
import termios
from pathlib import Path

import httpx
import psutil
import pytest

from samebit.engine.protocol import Output, Token
from samebit.server.cli.main import main
from samebit.server.terminal.text import plain
from tests.api.hosting import hosting
from tests.chat.conversations import own_template
from tests.chat.scripted import Script
from tests.many.routers import serving_many
from tests.serving.servers import PATIENCE, SAMEBIT, free_port, is_gone, wait_until
from tests.terminal.screen import ALT_ENTER, CTRL_C, CTRL_D, ENTER, LEFT, UP, Terminal

SMALL = "--device", "cpu", "-t", 1, "-c", 512, "--batch-tokens", 16, "--draft", "none"
HISTORY = Path(__file__).with_name("chat-history.1")


@pytest.fixture(scope="module")
def hosted(tiny):
    with hosting(Script(tiny, chat_template=own_template("xml"))) as host:
        yield host


@pytest.fixture
def host(hosted):
    hosted.script.reset()
    return hosted


@pytest.fixture(scope="module")
def shared_chat(hosted):
    with Terminal("chat", "--url", hosted.url, "--no-history", "--temp", 0.5, "--seed", 3) as chat:
        assert "Chatting with scripted" in chat.at_prompt()
        yield chat


@pytest.fixture
def chat(shared_chat, host):
    shared_chat.enter("/clear")
    return shared_chat


def unfinished(host, text, **ending):
    """A reply that says this and then nothing more, unless it has an ending."""
    tokens = [Token(token, 0.0, 0.0) for token in host.script.tokenizer.encode(text, special=True)]
    return [Output(0, tokens, cached=0), *([Output(0, **ending)] if ending else [])]


def test_a_reply_is_drawn_and_the_next_message_continues_the_conversation(chat, host):
    host.say("Hm, *so*.</think>\n\nIt is **bold**.\u2028\n\n```python\nimport os\n```", "</think>Bye.")
    shown = chat.enter("Hello")
    assert shown.startswith("Hm, *so*.\n\nIt is bold.\n\nimport os\n\n") and "tok/s" in shown
    rows = {chat.screen.row(y): chat.screen.buffer[y] for y in range(chat.screen.lines)}
    assert rows["Hm, *so*."][0].italics and rows["It is bold."][6].bold
    assert rows["import os"][0].fg != "default"
    assert (host.job.sampling.temperature, host.job.sampling.seed) == (0.5, 3)
    chat.enter("Again")
    assert host.prompt.index("Hello") < host.prompt.index("It is **bold**.") < host.prompt.index("Again")


def test_lines_are_edited_recalled_and_pasted(chat, host):
    chat.enter(f"Hllo{LEFT * 3}e")
    assert "Hello" in host.prompt
    chat.enter("/clear")
    chat.enter(f"{UP}{UP} there{ALT_ENTER}\x1b[200~a\r\n/b\x1b[201~")
    assert "Hello there\na\n/b" in host.prompt and len(host.script.jobs) == 2


def test_ctrl_c_stops_a_reply_and_keeps_what_came(chat, host):
    host.say(unfinished(host, "</think>Once upon"))
    chat.type(f"Story{ENTER}")
    chat.wait_for("Once upon")
    chat.type(f"typed ahead{CTRL_C}")
    assert chat.at_prompt("typed ahead").endswith("> Story\n\nOnce upon\n\nStopped.\n\n> typed ahead")
    wait_until(lambda: host.script.cancelled, "the server to stop")
    chat.type(CTRL_C)
    chat.at_prompt()
    chat.enter("More")
    assert "Once upon" in host.prompt and "typed" not in host.prompt


def test_a_reply_stopped_in_thought_is_no_turn_but_can_be_tried_again(chat, host):
    host.say(unfinished(host, "Pondering"))
    chat.type(f"Riddle{ENTER}")
    chat.wait_for("Pondering")
    chat.type(CTRL_C)
    chat.at_prompt()
    chat.enter("/retry")
    assert host.script.jobs[0].prompt == host.script.jobs[1].prompt


def test_a_tall_block_streams_and_is_left_once_and_whole(chat, host):
    numbers = [f"line {number}" for number in range(70)]
    host.say(unfinished(host, "</think>```\n" + "\n".join(numbers)))
    chat.type(f"Count{ENTER}")
    chat.wait_for("line 69")
    chat.type(CTRL_C)
    assert [line for line in chat.at_prompt().split("\n") if line.startswith("line ")] == numbers


def test_a_failed_send_loses_nothing(chat, host):
    host.say([Output(0, finish="error", error="it broke \x1b[2J")])
    assert "Error: it broke ␛[2J" in chat.enter("Precious", holding="Precious")
    chat.enter("")
    assert host.prompt.count("Precious") == 1


def test_a_hostile_reply_stays_text(chat, host):
    host.say("\x1b]0;mine\x07</think>\x1b]52;c;eA==\x07 \x1b[6n")
    assert "␛]52;c;eA==␇ ␛[6n" in chat.enter("Hi")
    assert b"\x1b]" not in chat.raw


def test_commands(chat, host):
    assert "/retry" in chat.enter("/HELP")
    assert "no /nope" in chat.enter("/nope")
    assert "is not a number" in chat.enter("/set top-p 7")
    assert "* 1. scripted (loaded)" in chat.enter("/model")
    assert "it has scripted" in chat.enter("/model other")
    assert not host.script.jobs
    for command in ("/system Be brief.", "/set top_k=5", "/think off"):
        chat.enter(command)
    chat.enter("/etc/hosts is what?")
    assert "Be brief." in host.prompt and "/etc/hosts is what?" in host.prompt
    assert host.job.sampling.top_k == 5 and host.prompt.rstrip().endswith("</think>")
    for command in ("/system off", "/set top_k default", "/think on", "/think hide"):
        chat.enter(command)
    chat.type(f"/undo{ENTER}")
    chat.at_prompt("/etc/hosts is what?")
    host.say("Unseen.</think>Seen.")
    assert chat.enter(" Really?").startswith("Seen.")
    assert host.prompt.count("/etc/hosts") == 1 and "brief" not in host.prompt and not host.job.sampling.top_k
    chat.enter("/think show")


def test_typed_lines_are_kept_privately_and_earlier_ones_come_back(host, tmp_path):
    for cache in (tmp_path / "new", tmp_path / "old"):
        if cache.name == "old":
            cache.mkdir()
            shutil.copy(HISTORY, cache)
        with Terminal("chat", "--url", host.url, SAMEBIT_CACHE=str(cache)) as chat:
            chat.at_prompt()
            chat.enter(f"{UP}, then")
            chat.type(CTRL_D)
            assert chat.status() == 0
            assert termios.tcgetattr(chat.fd) == chat.first_modes and not chat.screen.cursor.hidden
    assert "an old message\nin two lines, then" in host.prompt
    kept = tmp_path / "new" / HISTORY.name
    assert kept.read_text().endswith("\n+, then\n") and kept.stat().st_mode & 0o777 == 0o600


def piped(data, *words):
    command = [SAMEBIT, "chat", *map(str, words)]
    return subprocess.run(command, input=data, capture_output=True, timeout=PATIENCE)


def test_a_pipe_gets_one_plain_answer(host):
    host.say("Hm.</think>\n\n**Yes**\u2028\x1b[2J é")
    done = piped(
        "one\r\ntwo\r\n".encode("utf-8-sig"), "--url", host.url, "-p", "Sum up:", "--system", "Be so."
    )
    assert (done.returncode, done.stdout.decode(), done.stderr) == (0, "**Yes**\u2028␛[2J é\n", b"")
    assert "Sum up:\n\none\ntwo<" in host.prompt and "Be so." in host.prompt


def test_a_pipe_fails_when_its_reply_does(host):
    host.say(unfinished(host, "</think>Half", finish="error", error="it broke"))
    done = piped(b"Hi", "--url", host.url)
    assert (done.returncode, done.stdout, done.stderr) == (1, b"Half\n", b"samebit: error: it broke\n")


@pytest.fixture
def in_process(monkeypatch, capsys, tmp_path):
    def run(data, *words):
        (tmp_path / "input").write_bytes(data)
        handler = signal.getsignal(signal.SIGTERM)
        with (tmp_path / "input").open() as stdin:
            monkeypatch.setattr("sys.stdin", stdin)
            status = main(["chat", *map(str, words)])
        signal.signal(signal.SIGTERM, handler)
        return status, *capsys.readouterr()

    return run


def test_faults_are_named(in_process, server, tmp_path):
    (tmp_path / "bad.gguf").write_bytes(b"<html>")
    for data, words, reason in [
        (b" \n", ["--url", server.url], "the input is empty"),
        (b"\xff", ["--url", server.url], "not UTF-8"),
        (b"Hi", ["--url", server.url], "--api-key"),
        (b"Hi", ["--url", server.url, "-c", 99], "-c is for a server that chat starts"),
        (b"Hi", ["--url", f"127.0.0.1:{free_port()}"], "did not answer"),
        (b"Hi", ["-m", tmp_path / "bad.gguf"], "bad.gguf"),
    ]:
        status, out, err = in_process(data, *words)
        assert (status, out) == (1, "") and reason in err and err.count("\n") == 1, err


def test_a_pipe_gives_the_apis_reply(in_process, server):
    fields = {"temperature": 1.5, "seed": 4, "max_tokens": 9, "repeat_penalty": 1.2, "enable_thinking": False}
    reply = server.post("/v1/chat/completions", messages=[{"role": "user", "content": "Hi"}], **fields)
    flags = "--temp", 1.5, "--seed", 4, "--max-tokens", 9, "--repeat-penalty", 1.2, "--no-think"
    status, out, err = in_process(b"Hi\n", "--url", server.url, "--api-key", "k", *flags)
    assert (status, out.rstrip("\n")) == (0, plain(reply["choices"][0]["message"]["content"]).rstrip("\n"))
    assert "cut short" in err


def test_one_of_many_models_is_chosen(in_process, tiny, tmp_path):
    for name in ("first", "second"):
        (tmp_path / f"{name}.gguf").symlink_to(tiny)
    with serving_many("--models-dir", tmp_path, *SMALL[4:], "--max-tokens", 3, "--precise") as server:
        status, _, err = in_process(b"Hi", "--url", server.url)
        assert status == 1 and "-m: first, second" in err
        with Terminal("chat", "--url", server.url, "--no-history") as chat:
            assert "  1. first\n  2. second\n" in chat.at_prompt()
            chat.enter("/model 2")
            assert "3 tokens at" in chat.enter("Hi")
        assert in_process(b"Hi", "--url", server.url)[0] == 0
        assert in_process(b"Hi", "--url", server.url, "-m", "third")[0] == 1
        reply = server.post("/v1/completions", model="second", prompt="a")
        assert main(["replay", reply["id"], "--url", server.url]) == 0  # a record names its model
        assert server.running() == {"second"}


@pytest.mark.parametrize("ending", ["Ctrl-D", "SIGKILL"])
def test_its_own_server_survives_ctrl_c_and_never_outlives_it(tiny, ending):
    with Terminal("chat", "-m", tiny, *SMALL, "--max-tokens", 5, "--no-history") as chat:
        chat.at_prompt()
        family = psutil.Process(chat.process.pid).children(recursive=True)
        assert len(family) == 2 and "512" in family[0].cmdline()
        if ending == "SIGKILL":
            chat.process.kill()
        else:
            (listener,) = [each for each in family[0].net_connections() if each.status == "LISTEN"]
            assert (
                httpx.get(f"http://127.0.0.1:{listener.laddr.port}/props", trust_env=False).status_code == 401
            )
            os.killpg(chat.process.pid, signal.SIGINT)  # as Ctrl-C does during a reply
            chat.wait_for("/exit leaves")
            chat.at_prompt()
            assert "5 tokens at" in chat.enter("Hi")
            chat.type(CTRL_D)
            assert chat.status() == 0
        wait_until(lambda: all(map(is_gone, family)), "the server and its engine to end")
