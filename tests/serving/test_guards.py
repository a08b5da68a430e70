"""Access, limits, departures and the log, through the real front end and a scripted engine."""

import http.client
import json
import re
import select
import socket
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import httpx
import pytest

from tests.serving import scripted_engine
from tests.serving.scripted_engine import SLOW, expected_reply
from tests.serving.servers import serving, wait_until
from tests.serving.streams import COMPLETIONS, streaming, text_of

KEY = "open-sesame"
FRIEND = "https://chat.example"
SHORT = {"prompt": "hello", "max_tokens": 2}
ENDLESS = {"prompt": [SLOW], "max_tokens": 60_000}


@pytest.fixture(scope="module")
def server(generated):
    flags = ["--allow-origin", FRIEND, "--allow-host", "llm.example", "--max-body", "8M"]
    flags += ["--parallel", 2, "--max-queue", 1, "--max-unread", 64, "--record-memory", "8K"]
    with serving(generated("tiny"), *flags, engine=scripted_engine.MODULE, key=KEY) as server:
        yield server


@pytest.fixture(scope="module")
def open_server(generated):
    """Every loosening but the address, which stays on loopback."""
    flags = ["--open-metrics", "--log-prompts", "--allow-origin", "*", "--allow-host", "*"]
    env = {"SAMEBIT_API_KEY": KEY}
    with serving(generated("tiny"), *flags, engine=scripted_engine.MODULE, env=env) as server:
        yield server


def stranger(server, method, path, **request):
    return httpx.request(method, server.url + path, trust_env=False, timeout=60, **request)


def wait_idle(server):
    wait_until(lambda: server.metric("samebit_requests_running") == 0, "the server to go idle")


def test_the_key_guards_every_route_but_health(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    assert {"/metrics", "/slots", "/v1/plans", COMPLETIONS} <= set(paths)
    for path, methods in {**paths, "/openapi.json": ["get"], "/absent": ["get"]}.items():
        for method in methods:
            assert stranger(server, method, path).status_code == (200 if path.endswith("/health") else 401), (
                path
            )


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": f"bearer  {KEY}"}, 200),
        ({"X-Api-Key": KEY}, 200),
        ({"X-Api-Key": KEY, "Authorization": "Bearer placeholder"}, 200),
        ({"Authorization": f"Bearer {KEY}x"}, 401),
        ({"Authorization": f"Basic {KEY}"}, 401),
        ({"X-Api-Key": "clé".encode()}, 401),
    ],
)
def test_how_a_key_may_be_sent(server, headers, status):
    assert stranger(server, "GET", "/v1/models", headers=headers).status_code == status


def test_a_refusal_is_in_the_routes_dialect(server):
    assert stranger(server, "POST", COMPLETIONS).json()["error"]["code"] == "invalid_api_key"
    body = stranger(server, "POST", "/v1/messages").json()
    assert (body["type"], body["error"]["type"]) == ("error", "authentication_error")


@pytest.mark.parametrize(
    ("header", "value", "status"),
    [
        ("Origin", "https://other.example", 403),
        ("Origin", "null", 403),
        ("Origin", f"{FRIEND}.other.example", 403),
        ("Origin", FRIEND, 200),
        ("Origin", "http://127.0.0.1:{port}", 200),
        ("Host", "other.example:{port}", 403),
        ("Host", "localhost.other.example", 403),
        ("Host", "[broken", 403),
        ("Host", "LOCALHOST:{port}", 200),
        ("Host", "[::1]:{port}", 200),
        ("Host", "llm.example", 200),
    ],
)
def test_foreign_sites_and_names(server, header, value, status):
    assert (
        server.http.get("/v1/models", headers={header: value.format(port=server.port)}).status_code == status
    )


@pytest.mark.parametrize(
    ("fetch", "referer", "path", "status"),
    [
        ("cross-site no-cors image", "", "/v1/models", 403),
        ("same-site no-cors script", "http://127.0.0.1:1/", "/v1/models", 403),
        ("cross-site", "", "/v1/models", 403),
        ("cross-site navigate iframe", "", "/v1/models", 403),
        ("cross-site no-cors image", f"{FRIEND}.other.example/", "/health", 403),
        ("cross-site no-cors image", f"{FRIEND}/page", "/health", 200),
        ("cross-site navigate document", "", "/metrics", 200),
        ("cross-site navigate", "", "/v1/models", 200),
        ("cross-site navigate document", "", "/props", 403),
        ("none navigate document", "", "/props", 200),  # typed, or a bookmark
        ("same-origin no-cors image", "", "/props", 200),
        ("cross-site cors empty", "", "/props", 200),  # a desktop app
    ],
)
def test_what_a_browser_sends_with_no_origin(server, open_server, fetch, referer, path, status):
    names = ("Sec-Fetch-Site", "Sec-Fetch-Mode", "Sec-Fetch-Dest")
    headers = {**dict(zip(names, fetch.split(), strict=False)), "Referer": referer, "X-Api-Key": KEY}
    assert server.http.get(path, headers=headers).status_code == status
    assert open_server.http.get(path, headers=headers).status_code == 200


def test_an_allowed_page_gets_its_preflight_and_can_read_a_refusal(server):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    preflight = stranger(server, "OPTIONS", COMPLETIONS, headers={"Origin": FRIEND, **asking})
    refusal = stranger(server, "POST", COMPLETIONS, headers={"Origin": FRIEND})
    assert (preflight.status_code, refusal.status_code) == (200, 401)
    assert {each.headers["access-control-allow-origin"] for each in (preflight, refusal)} == {FRIEND}


def test_flags_open_metrics_and_other_sites_but_not_the_key(open_server):
    foreign = {"Origin": "https://other.example", "Host": "other.example"}
    assert open_server.http.get("/metrics", headers=foreign).status_code == 200
    assert open_server.http.get("/v1/models").status_code == 401


def test_the_log_has_one_line_a_request_and_no_prompt_unless_asked(server, open_server):
    body = {"prompt": "my secret\nforged line", "max_tokens": 2}
    for each, shown in ((server, False), (open_server, True)):
        reply = each.http.post(COMPLETIONS, json=body, headers={"X-Api-Key": KEY}).json()
        (line,) = [line for line in each.log.splitlines() if reply["id"] in line]
        assert "reply 2 tokens" in line and "tok/s" in line
        assert ("my secret\\nforged line" in line) == ("my secret" in each.log) == shown
        assert KEY not in each.log and "no --api-key" not in each.log


def test_a_body_past_the_limit_is_refused_with_or_without_a_length(server):
    assert server.http.post(COMPLETIONS, content=b" " * (9 << 20)).status_code == 413
    assert server.http.post(COMPLETIONS, content=(b" " * 2**20 for _ in range(9))).status_code == 413


def test_deep_nesting_is_a_400_and_brackets_in_text_are_not_nesting(server):
    for body in (b"[" * 100_000, b'{"a":' * 100_000):
        response = server.http.post(COMPLETIONS, content=body)
        assert (response.status_code, response.json()["error"]["code"]) == (400, "nesting_too_deep")
    assert server.post(COMPLETIONS, prompt='\\"[{' * 500, max_tokens=1)["usage"]["prompt_tokens"] == 2000


@pytest.mark.parametrize(
    ("key", "byte", "mebibytes", "status"),
    [("wrong", b" ", 7, 401), (KEY, b" ", 9, 413), (KEY, b"[", 7, 400)],
)
def test_an_early_refusal_reaches_a_client_that_sends_everything_first(server, key, byte, mebibytes, status):
    """urllib also asks for the connection to be closed."""
    request = urllib.request.Request(server.url + COMPLETIONS, byte * (mebibytes << 20), {"X-Api-Key": key})
    with pytest.raises(urllib.error.HTTPError) as refusal:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    assert refusal.value.status == status and json.load(refusal.value)["error"]["message"]


def test_an_offer_of_http2_does_not_lose_the_body(server):
    """Java's HTTP client makes it on every plain connection."""
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}
    assert server.http.post(COMPLETIONS, json=SHORT, headers=offer).status_code == 200


def test_a_huge_prompt_is_refused_beside_a_running_stream(server):
    with streaming(server, **ENDLESS) as stream:
        next(stream)
        response = server.http.post(COMPLETIONS, json={"prompt": "word " * 1_400_000})
        assert response.json()["error"]["code"] == "context_length_exceeded"
        next(stream)


def test_a_full_queue_is_a_429_with_retry_after(server):
    wait_idle(server)
    with ExitStack() as streams:
        for _ in range(3):
            streams.enter_context(streaming(server, **ENDLESS))
        response = server.http.post(COMPLETIONS, json={**SHORT, "stream": True})
        assert (response.status_code, response.headers["retry-after"]) == (429, "1")
        assert [slot["is_processing"] for slot in server.http.get("/slots").json()] == [True, True]
    wait_idle(server)
    assert server.metric("samebit_requests_refused_total", status="429") == 1
    server.post(COMPLETIONS, **SHORT)


def raw_request(server, body, receive_buffer=None):
    connection = socket.socket()
    if receive_buffer:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
    connection.connect(("127.0.0.1", server.port))
    content = json.dumps(body)
    head = f"Host: localhost\r\nX-Api-Key: {KEY}\r\nContent-Type: application/json\r\nConnection: close"
    connection.sendall(
        f"POST {COMPLETIONS} HTTP/1.1\r\n{head}\r\nContent-Length: {len(content)}\r\n\r\n{content}".encode()
    )
    return connection


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_stops_costing_work(server, stream):
    wait_idle(server)
    before = server.metric("samebit_requests_total", finish="cancelled")
    with raw_request(server, {**ENDLESS, "stream": stream}):
        wait_until(lambda: server.metric("samebit_requests_running") == 1, "the request to start")
    wait_until(lambda: server.metric("samebit_kv_pages_used") == 0, "the engine to drop it")
    wait_until(lambda: server.metric("samebit_requests_total", finish="cancelled") == before + 1, "its count")
    assert "Traceback" not in server.log


def test_a_client_that_stops_reading_is_paused_until_it_reads_again(server):
    wait_idle(server)
    body = {"prompt": [9], "max_tokens": 60_000, "stream": True, "model": "padding" * 200}
    with raw_request(server, body, receive_buffer=4096) as connection:
        before = server.metric("samebit_generated_tokens_total")

        def paused():
            counts = {server.metric("samebit_generated_tokens_total") for _ in range(5)}
            return len(counts) == 1 and server.metric("samebit_requests_waiting") == 1

        wait_until(paused, "the reply to pause")
        stalled_at = server.metric("samebit_generated_tokens_total")
        assert stalled_at - before < 60_000
        server.post(COMPLETIONS, **SHORT)
        while server.metric("samebit_generated_tokens_total") < stalled_at + 100:
            assert connection.recv(1 << 20)


def stall_inside_headers(server):
    def answers(sent, trickle=b""):
        """The statuses that come before the server hangs up."""
        received = b""
        with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
            connection.sendall(sent)
            with suppress(ConnectionError):
                while trickle and not select.select([connection], [], [], 0.05)[0]:
                    connection.sendall(trickle)
            with suppress(ConnectionError):
                while chunk := connection.recv(4096):
                    received += chunk
        return re.findall(rb"HTTP/1.1 (\d+)", received)

    begun = b"GET /health HTTP/1.1\r\nHost: localhost\r\n"
    before = server.metric("samebit_requests_refused_total", status="408")
    assert answers(b"") == []
    assert answers(begun) == [b"408"]
    assert answers(begun + b"X-Slow: ", trickle=b"a") == [b"408"]
    assert answers(begun + b"\r\n" + begun) == [b"200", b"408"]
    assert server.metric("samebit_requests_refused_total", status="408") == before + 3
    # Neither a reply that outlasts the limit nor the pause after it is a stall.
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)) as patient:
        for tokens in (150, 1):
            body = json.dumps({"prompt": [SLOW], "max_tokens": tokens})
            patient.request("POST", COMPLETIONS, body, {"X-Api-Key": KEY})
            assert json.load(patient.getresponse())["usage"]["completion_tokens"] == tokens
            assert not select.select([patient.sock], [], [], 1.2)[0]


def test_a_client_that_stalls_for_good_loses_its_place(generated):
    flags = "--client-timeout", 1, "--max-unread", 64
    with serving(generated("tiny"), *flags, engine=scripted_engine.MODULE, key=KEY) as server:
        with socket.create_connection(("127.0.0.1", server.port), timeout=60) as upload:
            head = f"Host: localhost\r\nX-Api-Key: {KEY}\r\nContent-Length: 9"
            upload.sendall(f"POST {COMPLETIONS} HTTP/1.1\r\n{head}\r\n\r\n{{".encode())
            assert upload.recv(4096).startswith(b"HTTP/1.1 408")
        stall_inside_headers(server)
        body = {"prompt": [9], "max_tokens": 60_000, "stream": True, "model": "padding" * 200}
        with raw_request(server, body, receive_buffer=4096):
            wait_until(lambda: server.metric("samebit_requests_total", finish="cancelled") == 1, "the drop")
        assert "Traceback" not in server.log


def test_many_fast_streams_arrive_whole(open_server):
    open_server.http.headers["X-Api-Key"] = KEY

    def read(token):
        with streaming(open_server, prompt=[token], max_tokens=300, seed=0) as stream:
            return text_of(stream) == bytes(expected_reply([token], 300)).decode()

    with ThreadPoolExecutor(40) as pool:
        assert all(pool.map(read, range(10, 50)))
    del open_server.http.headers["X-Api-Key"]


def test_records_are_kept_on_request_and_the_oldest_expire(server):
    wait_idle(server)
    unrecorded = server.post(COMPLETIONS, **SHORT)["id"]
    recorded = [server.post(COMPLETIONS, **SHORT, record_plan=True)["id"] for _ in range(20)]
    oversized = server.post(COMPLETIONS, prompt="x" * 9000, max_tokens=1, record_plan=True)["id"]
    server.logged(f"{oversized} is not recorded")
    assert server.http.get(f"/v1/plans/{recorded[-1]}").json()["prompt_ids"] == list(b"hello")
    for path in (f"/v1/plans/{unrecorded}", f"/v1/plans/{recorded[0]}", f"/v1/explain?a={recorded[-1]}&b=x"):
        response = server.http.get(path)
        assert response.status_code == 404 and "--precise" in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("path", "call", "line"),
    [
        (COMPLETIONS, {"json": {"prompt": "private" * 9999}}, "400 Bad Request; context_length_exceeded"),
        (COMPLETIONS, {"json": {**SHORT, "top_p": "private"}}, "400 Bad Request; field top_p"),
        (COMPLETIONS, {"json": {**SHORT, "logit_bias": {"private": 1}}}, "400 Bad Request; field logit_bias"),
        ("/v1/messages", {"json": {"messages": [{"role": "private"}]}}, "/v1/messages: refused with 400"),
        ("/v1/v1/private%0A/completions?private", {}, "POST /v1/v1/*/completions: refused with 404"),
        ("/metrics", {}, "POST /metrics: refused with 405"),
        (COMPLETIONS, {"headers": {"Authorization": "Bearer private"}}, "401 Unauthorized; invalid_api_key"),
        (COMPLETIONS, {"headers": {"Origin": "https://private.example"}}, "403 Forbidden; foreign_origin"),
        (COMPLETIONS, {"content": b"[" * 200 + b"private"}, "400 Bad Request; nesting_too_deep"),
    ],
)
def test_a_refusal_is_one_line_of_the_log_without_the_clients_text(server, path, call, line):
    before = len(server.log)
    server.http.post(path, **call)
    (logged,) = [each for each in server.log[before:].splitlines() if "; finish " not in each]
    assert line in logged and "private" not in logged


def test_log_prompts_adds_a_refusals_path_and_message_on_the_same_line(open_server):
    stranger(open_server, "GET", "/private%0Aforged")
    assert (
        "GET '/private\\nforged': refused with 401 Unauthorized; invalid_api_key; 'The API" in open_server.log
    )


def test_slots_show_a_prompts_progress_and_the_log_has_the_count_at_which_it_was_cancelled(open_server):
    def processed():
        now = open_server.http.get("/slots").json()[-1]
        return now["n_prompt_tokens_processed"] if now["n_prompt_tokens"] == 60_000 else 0

    open_server.http.headers["X-Api-Key"] = KEY
    with streaming(open_server, **ENDLESS) as brake:  # every step beside it takes 10 ms
        next(brake)
        with streaming(open_server, prompt="~" * 60_000, max_tokens=1):
            early = wait_until(processed, "the prompt to start")
            wait_until(lambda: processed() > early, "the prompt to advance")
        logged = open_server.logged(r"prompt (\d+) tokens .* finish cancelled; '~")
    del open_server.http.headers["X-Api-Key"]
    assert early < int(logged[1]) < 60_000


def test_health_has_llama_servers_second_path_and_needs_no_key_there_either(server):
    assert stranger(server, "GET", "/v1/health").json() == {"status": "ok"}
    assert stranger(server, "HEAD", "/v1/health").status_code == 200
