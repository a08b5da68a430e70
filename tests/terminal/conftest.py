import pytest

from tests.serving.servers import serving


@pytest.fixture(scope="package")
def tiny(generated):
    return generated("tiny", draftable=True)


@pytest.fixture(scope="package")
def server(tiny):
    with serving(tiny, "--precise", "-c", 4096, "--parallel", 4, "--batch-tokens", 64, key="k") as server:
        yield server
