"""Encoders behind the real servers."""

import json
import shutil
import subprocess

import numpy as np
import pytest

from samebit.engine.files.model_file import ModelFile
from samebit.engine.text.tokenizer import Tokenizer
from samebit.kernels.storage import cache_dir
from samebit.server.bench.embedding import EmbeddingBench, EmbeddingRuns, embedding_report, passages
from samebit.server.bench.launches import PEER, Sides
from samebit.server.chat.encoder_pooling import _batches
from tests.encoders import seeded
from tests.files.rewriting import contents, save
from tests.serving.servers import LLAMA_SERVER, SAMEBIT, Server

LONG = "rice " * 150


def vectors(server, inputs, **body):
    reply = server.post("/v1/embeddings", input=inputs, **{"model": "embedder"} | body)
    return np.array([each["embedding"] for each in reply["data"]])


def refusal(server, path, **body):
    response = server.http.post(path, json={"model": "embedder"} | body)
    assert response.status_code == 400, response.text
    return response.json()["error"]


def recorded(case, part="whole"):
    return np.array(
        [each["result"] for each in json.loads((seeded.RECORDED / f"{case}.json").read_text())[part]]
    )


@pytest.fixture(scope="module")
def folder(encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    seeded.write_checkpoint(folder / "embedder", "bert")
    shutil.copy(encoder("bert-ranker"), folder / "ranker.gguf")
    return folder


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    """Imports are kept apart, and kernels are not."""
    cache = tmp_path_factory.mktemp("cache")
    (cache_dir() / "kernels").mkdir(parents=True, exist_ok=True)
    (cache / "kernels").symlink_to(cache_dir() / "kernels")
    return {"SAMEBIT_CACHE": str(cache)}


@pytest.fixture(scope="module")
def server(folder, env, device):
    command = [SAMEBIT, "serve", "--models-dir", folder, "--device", device, "-t", 1, "--batch-tokens", 128]
    with Server(command, env=env) as server:
        yield server.wait_healthy()


def test_the_list_says_what_each_is_for_before_and_after_loading(server):
    def capabilities():
        return {each["id"]: each["capabilities"] for each in server.http.get("/v1/models").json()["data"]}

    assert capabilities() == {"embedder": ["embedding"], "ranker": ["rerank"]}
    vectors(server, "a")
    assert capabilities() == {"embedder": ["embedding"], "ranker": ["rerank"]}


def test_vectors_have_the_same_bits_alone_or_among_many(server):
    expected, together = recorded("bert"), vectors(server, seeded.TEXTS * 64)
    assert ((together[:4] * expected).sum(1) / np.linalg.norm(expected, axis=1)).min() > 0.999
    before = server.metric("samebit_prompt_tokens_total", model="embedder")
    alone = [vectors(server, text)[0] for text in seeded.TEXTS]
    assert np.array_equal(np.tile(alone, (64, 1)), together)
    ids = [
        server.post("/tokenize", model="embedder", content=t, add_special=True)["tokens"]
        for t in seeded.TEXTS
    ]
    assert server.metric("samebit_prompt_tokens_total", model="embedder") - before == sum(map(len, ids))
    assert np.array_equal(vectors(server, ids), alone)
    decoded = server.openai().embeddings.create(model="embedder", input=seeded.TEXTS)
    assert np.array_equal([each.embedding for each in decoded.data], alone)
    assert decoded.usage.prompt_tokens == sum(map(len, ids))
    native = server.post("/embeddings", model="embedder", content=seeded.TEXTS)
    assert np.array_equal([each["embedding"][0] for each in native], alone)


def test_a_long_input_is_refused_with_both_sizes_unless_it_may_be_cut(server):
    error = refusal(server, "/v1/embeddings", input=["a", LONG])
    assert "input[1] is too long: 152 tokens > 100" in error["message"]
    assert (error["code"], error["param"]) == ("context_length_exceeded", "input[1]")
    full = vectors(server, "rice " * 98)
    ids = server.post("/tokenize", model="embedder", content="rice " * 40_000, add_special=True)["tokens"]
    for given in (LONG, "rice " * 300_000, " " * 10_000 + LONG, ids):
        assert "tokens > 100" in refusal(server, "/v1/embeddings", input=given)["message"]
        for limit in (-1, 100, 8192):
            assert np.array_equal(vectors(server, given, truncate_prompt_tokens=limit), full)
    assert np.array_equal(vectors(server, LONG, truncate_prompt_tokens=3), vectors(server, "rice"))
    for limit in (-2, 0, 2):
        error = refusal(server, "/v1/embeddings", input="a", truncate_prompt_tokens=limit)
        assert error["param"] == "truncate_prompt_tokens"


def test_a_refusal_names_the_text_at_fault(server):
    for faulty in ("", [], [10**6]):
        assert refusal(server, "/v1/embeddings", input=["a", faulty, "b"])["param"] == "input[1]"
    assert refusal(server, "/v1/rerank", model="ranker", query=LONG, documents=["a"])["param"] == "query"


def test_long_texts_are_tokenised_apart_so_that_the_first_is_refused_at_once():
    texts = ["a"] * 70 + ["a" * 2**20] * 3
    assert [len(batch) for batch in _batches(texts)] == [64, 7, 1, 1]


def test_relevance_is_the_sigmoid_of_the_classifier(server):
    def scores(**body):
        results = server.post("/v1/rerank", model="ranker", query=seeded.QUERY, **body)["results"]
        assert results == sorted(results, key=lambda result: -result["relevance_score"])
        return [each["relevance_score"] for each in sorted(results, key=lambda result: result["index"])]

    together = scores(documents=seeded.TEXTS)
    assert together == pytest.approx(1 / (1 + np.exp(-recorded("bert-ranker")[:, 0])), abs=0.003)
    assert [scores(documents=[text])[0] for text in seeded.TEXTS] == together
    error = refusal(server, "/v1/rerank", model="ranker", query="a", documents=["", LONG])
    assert "documents[1] is too long: 154 tokens > 128" in error["message"]
    assert scores(documents=[LONG], truncate=True) == scores(documents=[LONG * 2], truncate_prompt_tokens=128)
    assert refusal(server, "/v1/rerank", query="a", documents=["b"])["code"] == "unsupported_model"


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"])
def test_an_encoder_does_not_chat(path, server):
    body = {"messages": [{"role": "user", "content": "a"}], "prompt": "a", "input": "a", "max_tokens": 1}
    assert "embedder is an encoder" in refusal(server, path, **body, stream=True)["message"]


def test_a_recorded_request_shows_how_it_was_packed(server):
    reply = server.post("/v1/embeddings", model="embedder", input="a", record_plan=True)
    (span,) = server.http.get(f"/v1/plans/{reply['id']}").json()["spans"]
    assert (span["kind"], span["end"], span["rows"]) == ("prefill", 3, 3)


def test_as_lemonade_starts_it(encoder, device):
    """It asks for more context than the model has, and a fallback must not be needed."""
    flags = ["--ctx-size", 8192, "--jinja", "--metrics", "--reranking", "--spec-type", "draft-mtp", "-t", 1]
    command = [LLAMA_SERVER, "-m", encoder("xlm-roberta-ranker"), *flags, "--device", device]
    with Server([*command, "--fallback", shutil.which("false")]) as server:
        properties = server.wait_healthy().http.get("/props").json()
        assert properties["default_generation_settings"]["n_ctx"] == seeded.POSITIONS
        server.engine.kill()
        results = server.post("/v1/rerank", model="any", query=seeded.QUERY, documents=seeded.TEXTS)[
            "results"
        ]
    odds = np.exp(recorded("xlm-roberta-ranker"))
    expected = [odds[each["index"], 1] / odds[each["index"]].sum() for each in results]
    assert [each["relevance_score"] for each in results] == pytest.approx(expected, abs=0.003)


def test_list_and_verify(folder, device):
    def run(*words):
        return subprocess.run(
            [SAMEBIT, *words, "--device", device], capture_output=True, text=True, check=True
        ).stdout

    listed = json.loads(run("list", "--json", "--models-dir", folder))
    assert [(each["runs"], each["context"]) for each in listed] == [(True, None), (True, seeded.POSITIONS)]
    report = run("verify", "-m", folder / "ranker.gguf", "-t", "1", "--only", "bits", "model")
    assert "alone against packed" in report and "checks passed" in report


def test_the_benchmark_counts_what_it_sent(encoder, tmp_path):
    metadata, tensors = contents(encoder("nomic-bert"))
    path = save(tmp_path / "long.gguf", metadata | {"nomic-bert.context_length": 512}, tensors)
    (runs,) = EmbeddingBench(path, Sides("cpu", 1, ("-c", "512")), count=9).run(1, 2)
    tokens = sum(len(each) + 2 for each in Tokenizer(ModelFile(path)).encode_each(passages(9)))
    assert (runs.tokens, len(runs.seconds), len(runs.cpu_seconds)) == (tokens, 2, 2)
    peer = EmbeddingRuns(
        PEER, ("llama-server", "-m", "file", "-np", "4"), 9, [3 * s for s in runs.seconds], [1.0]
    )
    assert "samebit is 3.00x as fast" in embedding_report("model", 1, [runs, peer])

    flags = ["--cases", "embed", "--device", "cpu", "-t", "1", "--launches", "1", "--json", tmp_path / "json"]
    subprocess.run([SAMEBIT, "bench", "-m", path, "--serve-flags=-c 512", *flags], check=True)
    (runs,) = json.loads((tmp_path / "json").read_text())["embed"][str(path)]
    assert len(runs["seconds"]) == 3
