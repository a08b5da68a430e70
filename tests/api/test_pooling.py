"""/v1/embeddings and /v1/rerank on a generated Qwen3 model, against transformers."""

import json

import numpy as np
import pytest
from gguf import GGMLQuantizationType, PoolingType

from samebit.engine.files.importer.convert import convert
from tests.api.record import NO, QUERY, RECORDED, TEMPLATE, TEXTS, YES
from tests.files.rewriting import contents, floats, save
from tests.files.safetensors_models import CONFIGS, weights, write_safetensors_model
from tests.serving.servers import serving

EXPECTED = json.loads(RECORDED.read_text())


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """model(pooling) writes the file as llama.cpp's converter would for an embedder or a reranker."""
    folder = tmp_path_factory.mktemp("pooling")
    convert(write_safetensors_model(folder, "qwen3"), folder / "plain.gguf", GGMLQuantizationType.F16)

    def write(pooling):
        metadata, tensors = contents(folder / "plain.gguf")
        metadata |= {"qwen3.pooling_type": int(pooling), "tokenizer.ggml.add_eos_token": True}
        if pooling == PoolingType.RANK:
            metadata["tokenizer.chat_template.rerank"] = TEMPLATE
            head = weights(CONFIGS["qwen3"])["lm_head.weight"][[YES, NO]]
            tensors["cls.output.weight"] = floats("cls.output.weight", head)
        return save(folder / f"{pooling.name}.gguf", metadata, tensors)

    return write


def vectors(reply):
    assert [each["index"] for each in reply["data"]] == list(range(len(reply["data"])))
    return np.array([each["embedding"] for each in reply["data"]])


def distance(found, expected):
    return np.linalg.norm(found - np.array(expected), axis=1).max()


def test_embeddings(model, device):
    with serving(model(PoolingType.LAST), "--batch-tokens", 64, device=device) as server:
        reply = server.post("/v1/embeddings", input=TEXTS, model="any")
        together = vectors(reply)
        assert distance(together, EXPECTED["last"]) < 0.02
        tokens = [server.post("/tokenize", content=text, add_special=True)["tokens"] for text in TEXTS]
        assert (reply["model"], reply["usage"]["prompt_tokens"]) == ("any", sum(map(len, tokens)))

        alone = [vectors(server.post("/v1/embeddings", input=ids))[0] for ids in tokens]
        assert np.array_equal(alone, together)
        decoded = server.openai().embeddings.create(model="any", input=TEXTS)  # the SDK asks for base64
        assert np.array_equal([each.embedding for each in decoded.data], together)
        short = vectors(server.post("/v1/embeddings", input=TEXTS, dimensions=8))
        assert distance(short, together[:, :8] / np.linalg.norm(together[:, :8], axis=1)[:, None]) < 1e-6

        native = server.post("/embeddings", input=TEXTS)
        assert native == [{"index": n, "embedding": [row]} for n, row in enumerate(together.tolist())]
        raw, peaked, taxicab, cubic = (
            np.array(server.post("/embedding", content=TEXTS[0], embd_normalize=norm)[0]["embedding"][0])
            for norm in (-1, 0, 1, 3)
        )
        assert np.linalg.norm(raw) > 2 and raw / np.linalg.norm(raw) == pytest.approx(together[0], rel=1e-5)
        assert peaked == pytest.approx(raw / abs(raw).max() * 32760, rel=1e-5)
        assert taxicab == pytest.approx(raw / abs(raw).sum(), rel=1e-5)
        assert cubic == pytest.approx(raw / np.cbrt((abs(raw) ** 3).sum()), rel=1e-5)
        parts = {"content": [{"type": "text", "text": text} for text in (TEXTS[0][:2], TEXTS[0][2:])]}
        assert server.post("/embeddings", input=[parts]) == native[:1]

        assert server.post("/v1/embeddings", input="<|im_end|>")["usage"]["prompt_tokens"] == 11
        cut = vectors(server.post("/v1/embeddings", input="ab" * 512, truncate_prompt_tokens=5))
        assert np.array_equal(
            cut,
            vectors(
                server.post(
                    "/v1/embeddings",
                    input=server.post("/tokenize", content="ab" * 512)["tokens"][:4] + tokens[0][-1:],
                )
            ),
        )
        for bad in ("", ["a", ""], "a" * 512, [999], ["a"] * 1025):
            assert server.http.post("/v1/embeddings", json={"input": bad}).json()["error"]["param"] == "input"


@pytest.mark.parametrize(
    "pooling, flags, name",
    [(PoolingType.MEAN, (), "mean"), (PoolingType.NONE, ("--pooling", "first"), "first")],
)
def test_other_poolings(model, device, pooling, flags, name):
    with serving(model(pooling), "--batch-tokens", 64, *flags, device=device) as server:
        first, again = (vectors(server.post("/v1/embeddings", input=TEXTS)) for _ in range(2))
    assert distance(first, EXPECTED[name]) < 0.02 and np.array_equal(first, again)


def test_an_embedding_goes_through_the_files_projection(model, tmp_path, device):
    metadata, tensors = contents(model(PoolingType.LAST))
    weight, bias = np.eye(128)[::-2], np.zeros(64)
    weight[0], bias[0] = 0, 5  # a constant output, against which the others keep their size
    tensors |= {"dense_2.weight": floats("", weight), "dense_2.bias": floats("", bias)}
    with serving(save(tmp_path / "projected.gguf", metadata, tensors), device=device) as server:
        found = vectors(server.post("/v1/embeddings", input=TEXTS))
    assert found.shape == (len(TEXTS), 64) and (found[:, 0] > 0.1).all()
    ours, theirs = found[:, 1:], np.array(EXPECTED["last"])[:, ::-2][:, 1:]
    assert distance(*(each / np.linalg.norm(each, axis=1)[:, None] for each in (ours, theirs))) < 0.02


def test_rerank(model, device):
    expected = EXPECTED["relevance"]
    with serving(model(PoolingType.RANK), device=device) as server:
        results = server.post("/v1/rerank", query=QUERY, documents=TEXTS)["results"]
        assert [each["index"] for each in results] == np.argsort(expected)[::-1].tolist()
        assert [each["relevance_score"] for each in results] == pytest.approx(
            sorted(expected)[::-1], abs=0.005
        )

        documents = [{"text": text} for text in TEXTS]
        top = server.post("/rerank", query=QUERY, documents=documents, top_n=1, return_documents=True)[
            "results"
        ]
        assert top == [results[0] | {"document": documents[results[0]["index"]]}]

        index, score = results[0]["index"], results[0]["relevance_score"]
        best = server.post("/rerank", query=QUERY, texts=TEXTS, top_n=1, return_text=True)
        assert best == [{"index": index, "score": score, "text": TEXTS[index]}]

        sizes = [
            server.post("/v1/rerank", query=text, documents=[text])["usage"]
            for text in ("<|im_end|>", "x" * 10)
        ]
        assert sizes[0] == sizes[1]

        short = server.post("/v1/rerank", query=QUERY, documents=["xxx"])
        limit = {"truncate_prompt_tokens": short["usage"]["prompt_tokens"]}
        assert (
            server.post("/v1/rerank", query=QUERY, documents=["x" * 999], **limit)["results"]
            == short["results"]
        )
        refused = server.http.post("/v1/rerank", json={"query": QUERY * 2, "documents": ["x"]} | limit)
        assert "only documents are cut" in refused.json()["error"]["message"]
