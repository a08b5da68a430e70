"""How each family takes an image's rows, against transformers. See record_images.py."""

from contextlib import closing
from dataclasses import replace
from unittest.mock import patch

import msgspec
import numpy as np
import pytest

from samebit.engine.core import Engine
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Sampling
from samebit.engine.startup import vision
from samebit.engine.verify.probes import complete
from tests.architectures import family_gguf
from tests.architectures.family_cases import adjusted
from tests.architectures.image_cases import CASES, TOWERS, parts
from tests.architectures.running import recorded
from tests.engine.pictures import followed_by, image_of, job_of
from tests.engine.test_image_oracle import reply_error
from tests.files.safetensors_models import seeded
from tests.rocm.fixtures import rocm, rocm_env  # noqa: F401
from tests.vision import test_towers

LIMIT = 0.003


def write_model(folder, name):
    """Gives the engine's options."""
    case, tensors = CASES[name][0], {}
    for key, values in adjusted(case, seeded(recorded(f"images-{name}")["shapes"].items())).items():
        tensors |= family_gguf.converted(case, key, values)
    if name == "gemma4":
        tensors["rope_freqs.weight"] = family_gguf.arrays(name)["rope_freqs.weight"]
    if name == "qwen3vl":
        tensors = {key.replace("post_attention_norm", "ffn_norm"): values for key, values in tensors.items()}
    with patch.dict(family_gguf.CASES, {name: case}):
        model = family_gguf.write(folder / "model.gguf", name, tensors)
    tower = test_towers.recorded(TOWERS.get(name, name))[0]
    if name == "qwen4exp":
        tower = test_towers.edited(tower, folder, test_towers.drop_deepstack)
    small = {"context": 128, "parallel": 1, "batch_tokens": 6, "threads": 1, "image_tokens": 16}
    return EngineOptions(model=str(model), mmproj=str(tower), **small)


def job_for(name):
    image = image_of(test_towers.recorded(TOWERS.get(name, name))[1], CASES[name][1])
    return job_of(*parts(image), max_tokens=8, sampling=Sampling(), top_logprobs=20)


def reply(folder, name, device):
    options = msgspec.structs.replace(write_model(folder, name), device=device)
    with closing(Engine.start(options)) as engine:
        return complete(engine, [job_for(name)])[0]


@pytest.mark.parametrize("name", CASES)
def test_a_reply_to_images_matches_transformers(name, tmp_path, device):
    error = reply_error(reply(tmp_path, name, device), recorded(f"images-{name}"))
    print(f"{name} on {device}: mean logprob error {error:.5f}")
    assert error < LIMIT


@pytest.mark.parametrize(
    ("name", "mistake"),
    [
        ("qwen3vl", {"sections": ()}),
        ("qwen3vl", {"sections": (6, 5, 5)}),
        ("qwen4exp", {"sections": ()}),
        ("gemma3", {"ahead": "sliding"}),
        ("gemma4", {"ahead": "everywhere"}),
        ("gemma4", {"ahead": "nowhere"}),
    ],
)
def test_the_comparison_notices_a_mistake(name, mistake, tmp_path, device, monkeypatch):
    right = vision._image_spec
    monkeypatch.setattr(vision, "_image_spec", lambda *given: replace(right(*given), **mistake))
    ours = [[logprob for _, logprob in token.top[:5]] for token in reply(tmp_path, name, device).tokens]
    error = np.abs(np.subtract(ours, recorded(f"images-{name}")["top_logprobs"])).mean()
    print(f"{name} with {mistake}: {error:.5f}")
    assert error > LIMIT


def test_a_prefix_that_was_evicted_as_far_as_the_middle_of_a_whole_image_resumes_exactly(
    tmp_path, device, monkeypatch
):
    """The rows that remain were computed beside all of the image, whose digest is their key."""
    monkeypatch.setattr(vision, "_ahead", lambda _: "everywhere")
    image = job_for("qwen3vl").images[0]
    job = followed_by(job_of([1] * 57), image, [2, 3])
    options = msgspec.structs.replace(write_model(tmp_path, "qwen3vl"), device=device)
    with closing(Engine.start(options)) as engine:
        (cold,) = complete(engine, [job])
        engine.cache.index.evict_oldest()
        (resumed,) = complete(engine, [job])
    assert resumed.cached == 64 < job.images[0].end and resumed.tokens == cold.tokens


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qwen3vl", "gemma4"])
def test_on_emulated_gfx1151(name, tmp_path, rocm):  # noqa: F811
    assert reply_error(reply(tmp_path, name, "rocm"), recorded(f"images-{name}")) < LIMIT
