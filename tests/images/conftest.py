import pytest

from samebit.engine.files.synthetic import write_mmproj, write_model


@pytest.fixture(scope="session")
def pair(tmp_path_factory):
    """A tiny generated model and its mmproj, alone in a folder."""
    folder = tmp_path_factory.mktemp("pair")
    write_model("tiny", folder / "tiny.gguf", sees=True)
    write_mmproj("tiny", folder / "mmproj-F16.gguf")
    return folder / "tiny.gguf", folder / "mmproj-F16.gguf"
