"""Every released route, field and metric is still there."""

import copy
import json

import pytest

from tests.compatibility.exchanges import ANSWER, observe
from tests.compatibility.surface import missing_from_metrics, missing_from_openapi, missing_from_replies


@pytest.fixture(scope="module")
def released(release):
    return json.loads((release / "http.json").read_text())


@pytest.fixture(scope="module")
def current(product, release):
    return observe(product, release, json.loads((release / "requests.json").read_text()))


def test_routes_and_their_fields(released, current):
    missing = missing_from_openapi(released["openapi"], current["openapi"])
    assert not missing, "\n".join(missing)


def test_replies_streams_and_errors(released, current):
    missing = missing_from_replies(released["replies"], current["replies"])
    assert not missing, "\n".join(missing)


def test_metrics_and_their_labels(released, current):
    missing = missing_from_metrics(released["metrics"], current["metrics"])
    assert not missing, "\n".join(missing)


def test_each_dialect_keeps_to_a_grammar(current):
    reply = {name: each["content"] for name, each in current["replies"].items()}
    assert reply["chat"]["choices"][0]["message"]["content"] == ANSWER
    assert reply["completion"]["choices"][1]["text"] == ANSWER
    assert reply["response"]["output"][-1]["content"][0]["text"] == ANSWER
    assert reply["message"]["content"][-1]["text"] == ANSWER
    assert reply["message_call"]["content"][-1]["input"] == {"city": "Oslo"}


def chat_request(document):
    body = document["paths"]["/v1/chat/completions"]["post"]["requestBody"]["content"]["application/json"]
    return document["components"]["schemas"][body["schema"]["$ref"].rpartition("/")[2]]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda document: document["paths"].pop("/tokenize"), "POST /tokenize"),
        (lambda document: chat_request(document)["properties"].pop("min_p"), ".min_p"),
        (lambda document: chat_request(document)["properties"].update(seed={"type": "string"}), ".seed"),
        (lambda document: chat_request(document)["properties"].update(n={"maximum": 2}), ".n: integer"),
        (lambda document: chat_request(document)["properties"].update(model={"enum": ["a"]}), ".model"),
        (lambda document: chat_request(document).update(required=["user"]), "/v1/chat/completions request"),
    ],
    ids=["route", "field", "type", "bound", "choices", "required"],
)
def test_a_narrower_document_is_noticed_and_a_wider_one_passes(released, change, named):
    narrower = copy.deepcopy(released["openapi"])
    change(narrower)
    assert any(named in line for line in missing_from_openapi(released["openapi"], narrower))
    chat_request(wider := copy.deepcopy(released["openapi"]))["properties"].update(n={}, new={})
    assert missing_from_openapi(released["openapi"], wider) == []


def test_a_lost_field_of_a_stream_is_noticed(released):
    changed = json.loads(json.dumps(released["replies"]).replace('"partial_json"', '"partial"'))
    assert any("partial_json" in line for line in missing_from_replies(released["replies"], changed))


@pytest.mark.parametrize("name", ["samebit_healthy", "finish="])
def test_a_lost_metric_or_label_is_noticed(released, name):
    changed = released["metrics"].replace(name, f"x{name}")
    assert any(name in line for line in missing_from_metrics(released["metrics"], changed))
