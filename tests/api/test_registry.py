"""Two models behind one address, through a registry that makes its requests wait."""

import asyncio
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx
import pytest

from samebit.engine.protocol import Output
from samebit.server.chat.errors import RequestError
from samebit.server.serving.abilities import Facts
from samebit.server.serving.registry import ListedModel, Registry
from samebit.server.serving.served_model import ServedModel
from tests.api.hosting import CHAT, COMPLETIONS, HEALTHY, MESSAGES, RESPONSES, hosting
from tests.chat.conversations import HELLO
from tests.chat.scripted import Script
from tests.serving.servers import wait_until

GENERATING = {
    CHAT: {"messages": HELLO},
    MESSAGES: {"messages": HELLO, "max_tokens": 9},
    RESPONSES: {"input": "a"},
    COMPLETIONS: {"prompt": "a"},
    "/completion": {"prompt": "a"},
}
# What every other body requires, so that it gets as far as the registry.
ANY_BODY = {"messages": HELLO, "max_tokens": 1, "prompt": "a", "input": "a", "query": "a"}
ANY_BODY |= {"input_prefix": "a", "input_suffix": "b"}


def renamed(service, name):
    return replace(service, settings=replace(service.settings, alias=name))


class TwoModels(Registry):
    def __init__(self, path):
        super().__init__(record_bytes=2**20)
        self.scripts = {
            "small": Script(path, 256, chat_template="S:{{ messages[0].content }}"),
            "large": Script(path, 512, chat_template="L:{{ messages[0].content }}", pooling="last"),
        }
        self.models = {
            name: ServedModel(renamed(script.service, name), HEALTHY, self.records)
            for name, script in self.scripts.items()
        }
        self.reset()

    def reset(self):
        self.holds, self.asked, self.loading = Counter(), [], set()
        self.open_at_release = []
        for script in self.scripts.values():
            script.reset()

    async def acquire(self, name):
        self.asked.append(name)
        if name not in self.models:
            raise RequestError("there is no such model", "model", code="model_not_found", status=404)
        while name in self.loading:
            await asyncio.sleep(0.01)
        self.holds[name] += 1
        return self.models[name]

    def release(self, served):
        self.open_at_release.append(served.service.scheduler.open_requests)
        self.holds[served.name] -= 1

    def loaded(self):
        return list(self.models.values())

    async def peek(self, name):
        self.release(served := await self.acquire(name))
        return served

    async def listed(self, name):
        return self._listed(await self.peek(name))

    async def listing(self):
        return [self._listed(served) for served in self.loaded()]

    def _listed(self, served):
        return ListedModel(
            name=served.name, state="loaded", facts=Facts(), size=0, ready=served.service.ready
        )

    async def run(self, address):
        raise NotImplementedError

    def health(self):
        return "ok", None


@pytest.fixture(scope="module")
def both(generated):
    registry = TwoModels(generated("tiny"))
    with hosting(registry.scripts["small"], registry) as host:
        yield host, registry


@pytest.fixture
def host(both):
    return both[0]


@pytest.fixture(autouse=True)
def registry(both):
    registry = both[1]
    registry.reset()
    yield registry
    wait_until(lambda: not any(registry.holds.values()), "every model to be released")
    assert not any(registry.open_at_release)


@pytest.mark.parametrize("path", GENERATING)
def test_a_request_runs_on_the_model_that_it_names(host, registry, path):
    for name, script in registry.scripts.items():
        script.replies.append(name[0].upper() * 3)
    for name in ("large", "small"):
        assert name[0].upper() * 3 in json.dumps(host.post(path, model=name, **GENERATING[path]))
    assert [len(script.jobs) for script in registry.scripts.values()] == [1, 1]


def test_each_model_has_its_own_template_limits_and_pooler(host, registry):
    for name, context in (("small", 256), ("large", 512)):
        assert host.post("/apply-template", model=name, messages=HELLO)["prompt"][0] == name[0].upper()
        assert host.http.get("/props", params={"model": name}).json()["model_alias"] == name
        assert host.http.get("/slots", params={"model": name}).json()[0]["n_ctx"] == context
        assert host.http.get(f"/v1/models/{name}").json()["max_model_len"] == context
    registry.scripts["large"].replies.append([Output(0, pooled=[1.0] * 256, finish="length")])
    assert host.post("/v1/embeddings", model="large", input="a")["data"][0]["embedding"][0] == 1 / 16
    assert host.refusal("/v1/embeddings", model="small", input="a")["code"] == "unsupported_model"


def test_every_route_asks_the_registry_or_needs_no_model(host, registry):
    unasked = set()
    for path, methods in host.http.get("/openapi.json").json()["paths"].items():
        url = path.format(name="absent", slot=0, response_id="id")
        for method, operation in methods.items():
            registry.asked.clear()
            if "requestBody" in operation:
                response = host.send(url, model="absent", **ANY_BODY)
            else:
                response = host.http.request(method, url, params={"model": "absent", "action": "erase"})
            if registry.asked:
                assert (registry.asked, response.status_code) == (["absent"], 404), path
            else:
                unasked.add(path)
    by_id = {"/v1/responses/{response_id}", "/v1/plans/{response_id}", "/v1/explain", "/v1/replay"}
    assert unasked == {"/health", "/metrics", "/v1/models", *by_id}
    assert [card["id"] for card in host.http.get("/v1/models").json()["data"]] == ["small", "large"]


def test_a_record_is_read_through_the_model_that_made_it(host, registry):
    reply = host.post(COMPLETIONS, model="large", prompt="a", record_plan=True)
    assert host.http.get(f"/v1/plans/{reply['id']}").json()["pieces"]
    assert registry.asked == ["large", "large"]


def test_a_model_that_is_loading_holds_up_only_its_own_requests(host, registry):
    registry.loading.add("large")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(host.post, COMPLETIONS, model="large", prompt="a")
        try:
            wait_until(lambda: registry.asked, "the request to arrive")
            host.post(COMPLETIONS, model="small", prompt="a")
            assert not waiting.done()
        finally:
            registry.loading.clear()
        assert waiting.result()["model"] == "large"


@pytest.mark.parametrize("path", GENERATING)
def test_a_stream_holds_its_model_until_its_client_leaves(host, registry, path):
    script = registry.scripts["large"]
    script.delay = 600
    body = {"model": "large", "stream": True, **GENERATING[path]}
    with httpx.stream("POST", host.url + path, json=body, trust_env=False):
        host.post("/tokenize", model="small")  # by its answer, the stream's route has long returned
        assert registry.holds["large"] == 1
    wait_until(lambda: not registry.holds["large"], "the model to be released")
    assert script.cancelled


def test_a_refused_request_releases_its_model(host, registry):
    assert host.refusal(COMPLETIONS, model="small", prompt=[97] * 300)["n_ctx"] == 256
    assert registry.asked == ["small"]


def test_one_model_answers_to_any_name_or_none(hosted):
    for fields in ({}, {"model": None}, {"model": "other"}, {"model": 5}):
        assert hosted.post("/tokenize", content="a", **fields)["tokens"] == [97]
