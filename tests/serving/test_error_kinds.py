"""The kinds that a real engine gives its failures, as the front end receives them."""

from contextlib import closing

import msgspec
import numpy as np
import pytest

from samebit.engine.core import Engine
from samebit.engine.files.model_file import ModelFile
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import ConstraintSpec, Job, Submit, report_decoder
from tests.files.rewriting import contents, floats, save

POISONED = 7


@pytest.fixture(scope="module")
def engine(generated, tmp_path_factory):
    metadata, tensors = contents(generated("tiny-moe"))
    embedding = ModelFile(generated("tiny-moe")).tensors["token_embd.weight"].values()
    embedding[POISONED, 3] = np.nan
    tensors["token_embd.weight"] = floats("", embedding)
    path = save(tmp_path_factory.mktemp("poisoned") / "m.gguf", metadata, tensors)
    options = EngineOptions(model=str(path), device="cpu", threads=1, context=64, parallel=1)
    with closing(Engine.start(options)) as engine:
        yield engine


@pytest.mark.parametrize(
    ("job", "kind"),
    [
        (Job(prompt=[], max_tokens=1), "bad_job"),
        (Job(prompt=[POISONED], max_tokens=1), "not_finite"),
        (Job(prompt=[POISONED], max_tokens=0, pooling="last"), "not_finite"),
        (Job(prompt=[300], max_tokens=1, constraint=ConstraintSpec(grammar="start: absent")), "grammar"),
    ],
)
def test_a_failure_has_its_kind(engine, job, kind):
    engine.handle(Submit(0, job, []))
    while not (step := engine.step()).outputs:  # a grammar compiles beside the steps
        assert engine.busy
    (output,) = report_decoder.decode(msgspec.msgpack.encode(step)).outputs
    assert (output.finish, output.error_kind) == ("error", kind)
