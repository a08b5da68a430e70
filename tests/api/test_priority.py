"""Every route that makes jobs gives them its request's priority."""

import numpy as np
import pytest

from tests.api.hosting import CHAT, COMPLETIONS, MESSAGES, RESPONSES, hosting
from tests.api.marks import with_marks
from tests.api.record import TEMPLATE
from tests.chat.conversations import HELLO
from tests.chat.scripted import Script
from tests.files.rewriting import contents, floats, save

ROUTES = {
    CHAT: {"messages": HELLO, "n": 2},
    COMPLETIONS: {"prompt": ["a", "b"]},
    RESPONSES: {"input": "a"},
    MESSAGES: {"messages": HELLO, "max_tokens": 9},
    "/completion": {"prompt": "a"},
    "/infill": {"input_prefix": "a", "input_suffix": "b"},
    "/v1/embeddings": {"input": ["a", "b"]},
    "/embeddings": {"content": "a"},
    "/v1/rerank": {"query": "a", "documents": ["b", "c"]},
}


@pytest.fixture(scope="module")
def versatile(generated, tmp_path_factory):
    """A model that also fills in, embeds and ranks."""
    folder = tmp_path_factory.mktemp("priority")
    metadata, tensors = contents(with_marks(generated("tiny"), folder / "marked.gguf"))
    metadata["tokenizer.chat_template.rerank"] = TEMPLATE
    tensors["cls.output.weight"] = floats("cls.output.weight", np.ones((2, 256), np.float32))
    with hosting(Script(save(folder / "all.gguf", metadata, tensors), pooling="last")) as host:
        yield host


@pytest.mark.parametrize("path", ROUTES)
def test_the_priority_reaches_the_engine(versatile, path):
    for given, expected in ((None, 0), (7, 7), (-(2**63), -(2**63))):
        versatile.script.reset()
        versatile.post(path, **ROUTES[path], priority=given)
        assert {job.priority for job in versatile.script.jobs} == {expected}
    for bad in ("high", 1.5, 2**63):
        assert versatile.refusal(path, **ROUTES[path], priority=bad)["param"] == "priority"
