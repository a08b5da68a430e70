"""`system_fingerprint` changes with what the bits depend on, and with nothing else."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from samebit.engine.options import EngineOptions
from samebit.engine.startup import opening
from samebit.kernels.cpu.backend import CpuBackend
from samebit.kernels.devices import open_backend
from tests.arithmetic.golden import arithmetic_of
from tests.rocm.fixtures import rocm, rocm_env  # noqa: F401


@pytest.fixture
def options(generated):
    return EngineOptions(model=str(generated("tiny")))


def fingerprint(options, backend=None):
    with closing(backend or CpuBackend(1)) as opened:
        return opening.fingerprint(opening.open_model(options), options, opened)


def test_every_cpu_and_release_of_one_arithmetic_gives_one_fingerprint(options, golden):
    with closing(CpuBackend(2, "portable")) as backend:
        golden.check(arithmetic_of(backend), "fingerprint of tiny", fingerprint(options).removeprefix("fp_"))
        other_ways = replace(options, draft="none", parallel=3, batch_tokens=7, context=99, precise=True)
        assert fingerprint(other_ways, backend) == fingerprint(options)


def test_the_weights_the_cache_types_and_the_version_change_it(options, generated, monkeypatch):
    changes = {}, {"key_type": "q8_0"}, {"value_type": "q8_0"}, {"model": str(generated("tiny", True))}
    found = [fingerprint(replace(options, **change)) for change in changes]
    monkeypatch.setattr(opening, "ARITHMETIC_VERSION", opening.ARITHMETIC_VERSION + 1)
    assert len({*found, fingerprint(options)}) == len(changes) + 1


def test_a_gpus_target_and_compiler_change_it(options, rocm, monkeypatch):  # noqa: F811
    found = [fingerprint(options), fingerprint(options, open_backend("rocm", graphs=False))]
    monkeypatch.setenv("HIP_STANDIN", "arch=gfx1201")
    found.append(fingerprint(options, open_backend("rocm", graphs=False)))
    monkeypatch.setattr("samebit.kernels.gpu.backend.compiler_version", lambda vendor: "another")
    found.append(fingerprint(options, open_backend("rocm", graphs=False)))
    assert len(set(found)) == 4
