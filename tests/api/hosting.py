"""Serves the app for a scripted token source, from a thread of the tests' own process."""

import functools
import json
import socket
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import uvicorn
from anthropic import Anthropic
from openai import OpenAI

from samebit.server.serving.metrics import ServerMetrics
from samebit.server.serving.single_model import SingleModelRegistry
from samebit.server.web.app import build_app

CHAT, COMPLETIONS, RESPONSES, MESSAGES = (
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/v1/messages",
)
HEALTHY = SimpleNamespace(status="ok", progress=None)  # in place of a supervisor


class Host:
    def __init__(self, script, url):
        self.script, self.url = script, url
        self.http = httpx.Client(base_url=url, timeout=120, trust_env=False)

    @functools.cached_property
    def openai(self):
        # Strict validation checks every reply against the SDK's own types.
        return OpenAI(
            base_url=f"{self.url}/v1", api_key="none", max_retries=0, _strict_response_validation=True
        )

    @functools.cached_property
    def anthropic(self):
        return Anthropic(base_url=self.url, api_key="none", max_retries=0, _strict_response_validation=True)

    def say(self, *replies):
        self.script.replies.extend(replies)

    @property
    def job(self):
        return self.script.jobs[-1]

    @property
    def prompt(self):
        return self.script.text(self.job.prompt)

    def send(self, path, **body):
        return self.http.post(path, content=json.dumps(body))

    def post(self, path, **body):
        response = self.send(path, **body)
        assert response.status_code == 200, response.text
        return response.json()

    def stream(self, path, **body):
        return events(self.send(path, **body, stream=True))

    def refusal(self, path, status=400, **body):
        response = self.send(path, **body)
        assert response.status_code == status, response.text
        return response.json()["error"]


def events(response):
    """The data of a stream's events. A named event's name must be its type."""
    assert response.status_code == 200, response.text
    assert response.headers["content-type"].startswith("text/event-stream")
    found = []
    for block in response.text.split("\n\n"):
        fields = dict(line.split(": ", 1) for line in block.split("\n") if line and line[0] != ":")
        if fields:
            found.append("[DONE]" if fields["data"] == "[DONE]" else json.loads(fields["data"]))
            assert "event" not in fields or fields["event"] == found[-1]["type"]
    return found


@contextmanager
def hosting(script, registry=None):
    registry = registry or SingleModelRegistry(script.service, HEALTHY)
    app = build_app(registry, script.service.settings, ServerMetrics(script.metrics.registry, lambda: True))
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        host = Host(script, f"http://127.0.0.1:{listener.getsockname()[1]}")
        try:
            yield host
        finally:
            host.http.close()
            server.should_exit = server.force_exit = True
            thread.join()
