"""Grammars are tried once, away from plain requests, for clients that still wait, and by no clock."""

import http.client
import itertools
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psutil
import pytest

from samebit.engine.sampling.constraint import Constraints
from samebit.server.chat.grammar import child, schemas, trial
from tests.api.hosting import CHAT, COMPLETIONS, MESSAGES, RESPONSES, hosting
from tests.chat.conversations import HELLO, obj, own_template, schema_format, tool, written
from tests.chat.scripted import Script
from tests.serving.servers import wait_until

ROUTES = {
    CHAT: {"messages": HELLO},
    COMPLETIONS: {"prompt": "a"},
    RESPONSES: {"input": "a"},
    MESSAGES: {"messages": HELLO, "max_tokens": 9},
    "/completion": {"prompt": "a"},
}
ENDLESS = [sys.executable, "-S", "-c", "import time; time.sleep(600)"]
_serial = itertools.count()


def new_enum(values):
    serial = next(_serial)
    return {"enum": [f"value {serial}.{number}" for number in range(values)]}


def lax_call(schema):
    return {
        "messages": HELLO,
        "enable_thinking": False,
        "tool_choice": "required",
        "tools": [tool("t", obj(a=schema))],
    }


def asking(host, body):
    """A client that leaves when it is closed."""
    connection = http.client.HTTPConnection(host.url.removeprefix("http://"))
    connection.request("POST", CHAT, json.dumps(body))
    return closing(connection)


@pytest.fixture(scope="module")
def roomy(generated):
    with hosting(Script(generated("tiny"), context=2**16, chat_template=own_template("xml"))) as host:
        yield host


@pytest.fixture
def host(roomy):
    roomy.script.reset()
    roomy.script.obedient = False
    return roomy


@pytest.fixture
def children(monkeypatch):
    """Each compiler that is started."""
    started, start = [], child._start
    monkeypatch.setattr(child, "_start", lambda: started.append(start()) or started[-1])
    return started


@pytest.fixture
def trials(monkeypatch):
    """The thread of each trial."""
    threads = []

    def watch(owner, name):
        real = getattr(owner, name)

        def watched(*given):
            threads.append(threading.current_thread().name)
            return real(*given)

        monkeypatch.setattr(owner, name, watched)

    watch(trial, "compile_fault"), watch(child.TrialChild, "fault")
    return threads


@pytest.mark.parametrize("path", ROUTES)
@pytest.mark.parametrize(("values", "lane"), [(2, "small"), (1000, "large")])
def test_a_grammar_is_tried_once_on_threads_of_its_own(host, trials, path, values, lane):
    body = ROUTES[path] | {"json_schema": new_enum(values), "seed": 1}
    host.post(path, **body)
    assert trials and all(name.startswith(f"{lane} grammars") for name in trials)
    trials.clear()
    host.post(path, **body)
    assert not trials and host.script.jobs == [host.job] * 2


def test_a_clients_own_grammar_meets_the_vocabulary_once_and_off_the_common_threads(host, monkeypatch):
    threads, real = [], Constraints.compile
    monkeypatch.setattr(
        Constraints, "compile", lambda *given: threads.append(threading.current_thread().name) or real(*given)
    )
    for _ in range(2):
        host.post(COMPLETIONS, prompt="a", grammar='root ::= "tried once"')
    assert len(threads) == 1 and threads[0].startswith("small grammars")


def test_heavy_grammars_hold_up_no_other_request_and_end_when_their_clients_leave(
    host, monkeypatch, children
):
    known = lax_call(new_enum(1000))
    host.post(CHAT, **known)
    children.clear()
    monkeypatch.setattr(child, "COMMAND", ENDLESS)
    monkeypatch.setattr(child, "CHILD_SECONDS", 600)
    with ExitStack() as first, ExitStack() as others:
        for _ in range(trial.LARGE_THREADS):
            first.enter_context(asking(host, lax_call(new_enum(1000))))
        wait_until(lambda: len(children) == trial.LARGE_THREADS, "the compilers to start")
        for _ in range(38):  # more than there are common threads on any machine
            others.enter_context(asking(host, lax_call(new_enum(1000))))
        wait_until(lambda: trial._large.requests == 40, "the rest to wait")
        for body in (ROUTES[CHAT], known, lax_call(new_enum(2))):
            host.post(CHAT, **body)
        others.close()
        wait_until(lambda: trial._large.requests == trial.LARGE_THREADS, "those that wait to be dropped")
    wait_until(
        lambda: not any(psutil.pid_exists(process.pid) for process, _ in children), "the compilers to end"
    )
    assert len(children) == trial.LARGE_THREADS and len(host.script.jobs) == 4


def test_many_small_trials_stop_at_the_next_once_their_client_has_left(host, monkeypatch):
    tried, gate, real = [], threading.Event(), trial.compile_fault
    monkeypatch.setattr(
        trial, "compile_fault", lambda text: tried.append(text) or (gate.wait(60) and real(text))
    )
    with ThreadPoolExecutor(1) as only_thread:
        monkeypatch.setattr(trial._small, "threads", only_thread)
        tools = [tool(f"t{number}", obj(a=new_enum(1))) for number in range(20)]
        with asking(host, lax_call({}) | {"tools": tools}):
            wait_until(lambda: tried, "the first trial")
        wait_until(lambda: not trial._small.requests, "the request to be dropped")
        gate.set()
    assert len(tried) == 1


@pytest.mark.parametrize(
    "hindrance",
    [
        (child, {"COMMAND": ENDLESS, "CHILD_SECONDS": 0.1}),
        (child, {"COMMAND": [sys.executable, "-S", "-c", "import os; os.kill(os.getpid(), 9)"]}),
        (child, {"COMMAND": ["/absent/python"]}),
        (trial, {"MOST_REQUESTS": 0}),
    ],
    ids=["slow", "killed", "unstarted", "crowded"],
)
def test_a_trial_that_cannot_finish_is_a_503_and_the_retry_keeps_its_schema(host, monkeypatch, hindrance):
    values = new_enum(1000)
    with monkeypatch.context() as patch:
        for name, value in hindrance[1].items():
            patch.setattr(hindrance[0], name, value)
        response = host.send(CHAT, **lax_call(values))
    assert (response.status_code, response.headers["retry-after"]) == (503, "1")
    assert response.json()["error"]["code"] == "grammar_busy" and not host.script.jobs
    host.post(CHAT, **lax_call(values))
    assert host.script.permits(host.job, written("xml", ("t", {"a": values["enum"][7]})))
    assert not host.script.permits(host.job, written("xml", ("t", {"a": "unlisted"})))


@pytest.mark.parametrize(
    ("most", "strict", "matched"), [(3, False, True), (2, False, False), (2, True, True)]
)
def test_a_lax_schema_is_relaxed_by_a_count_of_its_values(host, monkeypatch, most, strict, matched):
    monkeypatch.setattr(schemas, "MOST_MATCHED_VALUES", most)
    schema = {"type": "string", "enum": ["ab", "ac", "b"], "pattern": "^a"}
    host.post(COMPLETIONS, prompt="a", response_format=schema_format(schema, strict=strict))
    allowed = [host.script.permits(host.job, json.dumps(text)) for text in ("ab", "b", "ad")]
    assert allowed == [True, not matched, False]
