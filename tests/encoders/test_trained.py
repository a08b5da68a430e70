"""Trained encoders, served by name, against sentence-transformers."""

import base64
import json

import numpy as np
import pytest

from tests.encoders.seeded import RECORDED
from tests.encoders.texts import DOCUMENTS, EMBEDDERS, QUERY, RERANKER, TEXTS
from tests.serving.servers import serving

pytestmark = pytest.mark.slow

EXPECTED = json.loads((RECORDED / "trained.json").read_text())


@pytest.mark.parametrize("name", EMBEDDERS)
def test_an_embedder(name, device):
    expected = EXPECTED[name]
    with serving(name, device=device) as server:
        assert server.http.get("/props").json()["default_generation_settings"]["n_ctx"] == expected["context"]
        tokens = [server.post("/tokenize", content=text, add_special=True)["tokens"] for text in TEXTS]
        found = [each["embedding"] for each in server.post("/v1/embeddings", input=TEXTS)["data"]]
        alone = [server.post("/v1/embeddings", input=text)["data"][0]["embedding"] for text in TEXTS]
    assert tokens == expected["tokens"] and alone == found
    vectors = (
        np.frombuffer(base64.b64decode(expected["float16"]), "<f2").reshape(len(TEXTS), -1).astype(float)
    )
    cosines = (vectors * found).sum(1) / np.linalg.norm(vectors, axis=1)
    print(f"{name}: cosine at least {cosines.min():.5f}")
    assert cosines.min() > 0.9999


def test_the_reranker(device):
    with serving(RERANKER, device=device) as server:
        results = server.post("/v1/rerank", query=QUERY, documents=DOCUMENTS)["results"]
    expected = np.array(EXPECTED[RERANKER]["logits"])
    assert [each["index"] for each in results] == np.argsort(-expected).tolist()
    scores = np.array([each["relevance_score"] for each in results])
    errors = np.abs(np.log(scores / (1 - scores)) - np.sort(expected)[::-1])
    print(f"{RERANKER}: logits within {errors.max():.3f}")
    assert errors.max() < 0.01
