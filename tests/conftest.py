"""Fixtures that every folder of tests shares."""

from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

SHARED = Path(__file__).resolve().parents[2] / "shared"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the device for tests that suit any backend")
    parser.addoption("--record-digests", action="store_true", help="keep the golden digests that are missing")


@pytest.fixture(scope="session")
def device(request):
    return request.config.getoption("--device")


@pytest.fixture(scope="session")
def golden(request, tmp_path_factory):
    from tests.arithmetic.golden import Golden

    return Golden(request.config.getoption("--record-digests"), tmp_path_factory.getbasetemp().parent)


@pytest.fixture(scope="session")
def shared():
    """The folder of oracles, templates and vocabularies beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip(f"no folder of shared material at {SHARED}")
    return SHARED


def repeat_first_ffn(path):
    """With so few layers, the head's down matrices differ in type from the first layer's, and it misses."""
    from tests.files.rewriting import contents, save

    metadata, tensors = contents(path)
    head = metadata[f"{metadata['general.architecture']}.block_count"] - 1
    twins = {
        name.replace("0", str(head)): t for name, t in tensors.items() if name.startswith("blk.0.ffn_down")
    }
    save(path, metadata, tensors | twins)


@pytest.fixture(scope="session")
def generated(tmp_path_factory):
    """generated(shape, draftable=False) gives the path of a model with seeded random weights."""
    from samebit.engine.files.synthetic import write_model

    folder = tmp_path_factory.mktemp("generated")

    def make(shape, draftable=False):
        path = folder / f"{shape}{'-draftable' * draftable}.gguf"
        if not path.exists():
            write_model(shape, path, draftable=draftable)
            if draftable and shape.startswith("tiny"):
                repeat_first_ffn(path)
        return path

    return make


@pytest.fixture(scope="session")
def smollm():
    """The path of SmolLM2 as a GGUF file, downloaded and imported once."""
    from samebit.engine.files.locate import locate_model

    return locate_model(SMOLLM)
