"""Requests that bring out every kind of reply. A grammar or a budget decides each one's shape."""

import json
import re

import numpy as np
from gguf import PoolingType

from tests.files.rewriting import contents, floats, save

SERVER_FLAGS = ("--precise", "--draft", "mtp", "--draft-max", 2, "--pooling", "last", "--alias", "tiny")

ANSWER = "same bits"
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Oslo"]}},
    "required": ["city"],
    "additionalProperties": False,
}
FUNCTION = {"name": "weather", "parameters": SCHEMA, "strict": True}
CUSTOM = {
    "type": "custom",
    "name": "note",
    "format": {"type": "grammar", "syntax": "regex", "definition": "ok"},
}
GREEDY = {"model": "tiny", "temperature": 0}
CHAT = GREEDY | {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 200}
RESPONSE = GREEDY | {"input": "Hello", "max_output_tokens": 200}
PLAIN = {"regex": ANSWER}

GENERATING = {
    "chat": (
        "/v1/chat/completions",
        CHAT | PLAIN | {"thinking_budget": 8, "logprobs": True, "top_logprobs": 1},
    ),
    "chat_call": (
        "/v1/chat/completions",
        CHAT
        | {"tools": [{"type": "function", "function": FUNCTION}], "enable_thinking": False}
        | {"tool_choice": {"type": "function", "function": {"name": "weather"}}},
    ),
    "chat_cut": ("/v1/chat/completions", CHAT | {"max_tokens": 2, "ignore_eos": True}),
    "completion": ("/v1/completions", GREEDY | PLAIN | {"prompt": "Hello", "logprobs": 1, "n": 2}),
    "response": ("/v1/responses", RESPONSE | PLAIN | {"thinking_budget": 8, "top_logprobs": 1}),
    "response_call": (
        "/v1/responses",
        RESPONSE
        | {"tools": [{"type": "function"} | FUNCTION], "reasoning": {"effort": "none"}}
        | {"tool_choice": {"type": "function", "name": "weather"}},
    ),
    "response_custom": (
        "/v1/responses",
        RESPONSE
        | {"tools": [CUSTOM], "reasoning": {"effort": "none"}}
        | {"tool_choice": {"type": "custom", "name": "note"}},
    ),
    "response_cut": ("/v1/responses", RESPONSE | {"max_output_tokens": 2, "ignore_eos": True}),
    "message": ("/v1/messages", CHAT | PLAIN | {"thinking": {"type": "enabled", "budget_tokens": 8}}),
    "message_call": (
        "/v1/messages",
        CHAT
        | {"tools": [{"name": "weather", "input_schema": SCHEMA, "strict": True}]}
        | {"tool_choice": {"type": "tool", "name": "weather"}},
    ),
    "message_stop": ("/v1/messages", CHAT | PLAIN | {"stop_sequences": ["bits"]}),
}
STREAM = {"stream": True, "stream_options": {"include_usage": True}}
RANKING = {"query": "Oslo", "documents": ["one", "two"], "return_documents": True}

# name: (method and path, body). In a path, {name} is the id in an earlier reply.
REQUESTS = {
    **{name: (f"POST {path}", body) for name, (path, body) in GENERATING.items()},
    **{f"{name}_stream": (f"POST {path}", body | STREAM) for name, (path, body) in GENERATING.items()},
    "chat_alias": ("POST /chat/completions", CHAT | {"max_tokens": 1, "ignore_eos": True}),
    "response_alias": ("POST /responses", RESPONSE | PLAIN | {"reasoning": {"effort": "none"}}),
    "stored_response": ("GET /v1/responses/{response}", None),
    "deleted_response": ("DELETE /v1/responses/{response}", None),
    "missing_response": ("GET /v1/responses/{response}", None),
    "count": ("POST /v1/messages/count_tokens", CHAT),
    "embeddings": ("POST /v1/embeddings", {"input": ["one", "two"]}),
    "embeddings_base64": ("POST /v1/embeddings", {"input": "one", "encoding_format": "base64"}),
    "models": ("GET /v1/models", None),
    "models_alias": ("GET /models", None),
    "model": ("GET /v1/models/tiny", None),
    "tokenize": ("POST /tokenize", {"content": "Hello"}),
    "tokenize_pieces": ("POST /tokenize", {"content": "Hello", "with_pieces": True}),
    "detokenize": ("POST /detokenize", {"tokens": [72, 105]}),
    "template": ("POST /apply-template", CHAT),
    "props": ("GET /props", None),
    "health": ("GET /health", None),
    "health_head": ("HEAD /health", None),
    "slots": ("GET /slots", None),
    "plans": ("GET /v1/plans", None),
    "record": ("GET /v1/plans/{chat}", None),
    "cached_record": ("GET /v1/plans/{chat_stream}", None),
    "choices_record": ("GET /v1/plans/{completion}", None),
    "missing_record": ("GET /v1/plans/none", None),
    "explain_same": ("GET /v1/explain?a={chat}&b={chat_stream}", None),
    "explain_prompt": ("GET /v1/explain?a={chat}&b={chat_call}", None),
    "erase": ("POST /slots/0?action=erase", None),
    "bad_field": ("POST /v1/chat/completions", CHAT | {"top_p": 2}),
    "bad_message": ("POST /v1/messages", CHAT | {"top_p": 2}),
    "too_long": ("POST /v1/completions", {"prompt": [1] * 2049}),
    "no_previous": ("POST /v1/responses", RESPONSE | {"previous_response_id": "none"}),
    "no_ranker": ("POST /v1/rerank", RANKING),
}
RERANKER_REQUESTS = {
    path: (f"POST {path}", RANKING) for path in ("/v1/rerank", "/rerank", "/v1/reranking", "/reranking")
}


def _content(response):
    """A reply's JSON, or a stream's events."""
    if "event-stream" not in response.headers["content-type"]:
        return response.json() if response.content else None
    events = [dict(re.findall(r"^(event|data): (.*)", block, re.M)) for block in response.text.split("\n\n")]
    return [
        event | ({"data": json.loads(event["data"])} if event["data"].startswith("{") else {})
        for event in events
        if event
    ]


def _exchange(server, requests):
    replies, ids = {}, {}
    for name, (line, body) in requests.items():
        response = server.http.request(*line.format_map(ids).split(), json=body)
        content, kind = _content(response), response.headers["content-type"].partition(";")[0]
        replies[name] = {"status": response.status_code, "media": kind, "content": content}
        ids[name] = "".join(re.findall(r'"id": ?"([^"]+)"', response.text)[:1])
    return replies


def _reranker(imported, path):
    metadata, tensors = contents(imported)
    metadata["qwen3.pooling_type"] = int(PoolingType.RANK)
    metadata["tokenizer.chat_template.rerank"] = "{query}<|im_end|>{document}"
    width = metadata["qwen3.embedding_length"]
    return save(path, metadata, tensors | {"cls.output.weight": floats("", np.eye(2, width))})


def observe(product, release, requests):
    """All that a client sees of a product when it sends a release's requests."""
    template = release / "template.jinja"
    with product.serving(product.tiny, *SERVER_FLAGS, "--chat-template-file", template) as server:
        replies = _exchange(server, requests["generator"])
        seen = {
            "openapi": server.http.get("/openapi.json").json(),
            "metrics": server.http.get("/metrics").text,
        }
    (imported,) = release.glob("import/*.gguf")
    with product.serving(_reranker(imported, product.folder / "reranker.gguf")) as server:
        return seen | {"replies": replies | _exchange(server, requests["reranker"])}
