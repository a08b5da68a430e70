"""What a first run on a GPU meets: the start-up check and `samebit verify`."""

from contextlib import closing
from functools import partial

import pytest

from samebit.engine.verify.ahead import BuildsAhead
from samebit.engine.verify.kernels import check_kernels, every_check
from samebit.kernels.gpu.backend import open_gpu
from samebit.kernels.gpu.compiler import build
from samebit.kernels.storage import cache_dir
from tests.rocm.test_serving import SMALL
from tests.serving.servers import Server, serve_command, serving, wait_until
from tests.serving.streams import COMPLETIONS


@pytest.fixture
def own_results(rocm_env, tmp_path):
    """An environment that remembers no check, and yet has the kernels that are already built."""
    (cache_dir() / "kernels").mkdir(parents=True, exist_ok=True)
    (tmp_path / "kernels").symlink_to(cache_dir() / "kernels")
    return rocm_env | {"SAMEBIT_CACHE": tmp_path}


def test_a_sound_gpu_passes_its_check(generated, own_results):
    with serving(generated("tiny-deep"), *SMALL, device="rocm", env=own_results) as server:
        assert "INFO self-check passed: " in server.log
        assert server.metric("samebit_self_check", status="passed") == 1
        shown = server.http.get("/props").json()["self_check"]
    assert (shown["status"], shown["remembered"]) == ("passed", False)


def test_a_planted_fault_is_found_at_the_start_shown_and_explained(generated, own_results):
    model, engine = generated("tiny", draftable=True), "tests.engine.faulty"
    with serving(model, *SMALL, "--precise", device="rocm", env=own_results, engine=engine) as server:
        assert "WARNING self-check FAILED: " in server.log
        assert server.metric("samebit_self_check", status="failed") == 1
        assert server.metric("samebit_self_check") == 1
        assert server.http.get("/props").json()["self_check"]["status"] == "failed"
        assert server.metric("samebit_generated_tokens_total") == 0
        # Cold, the prompt's last row is in a step of 16. From the cache, it is not.
        body = {"prompt": list(range(300, 332)), "max_tokens": 2, "temperature": 0}
        a, b = (server.post(COMPLETIONS, **body)["id"] for _ in range(2))
        assert server.http.get("/v1/explain", params={"a": a, "b": b}).json()["cause"] == "plan"
        assert server.http.get(f"/v1/plans/{a}").json()["self_check"] == "failed"
    with serving(model, *SMALL, device="rocm", env=own_results, engine=engine) as server:
        assert "self-check FAILED at an earlier start" in server.log
        assert "checking the bits" not in server.log


@pytest.mark.parametrize(
    ("call", "flag", "stage", "limit"),
    [
        ("hipInit", "--watchdog", "starting the ROCm runtime", 10),
        ("hipGraphLaunch", "--start-timeout", "testing the GPU's launches", 15),
    ],
)
def test_a_start_that_hangs_says_where_and_which_flag_shortens_the_wait(
    generated, rocm_env, call, flag, stage, limit
):
    command = serve_command(generated("tiny"), flag, limit, device="auto")
    with Server(command, env=rocm_env | {"HIP_STANDIN": f"hang={call}"}) as server:
        server.logged(f"INFO {stage}")
        wait_until(server.health, "the port")
        health = server.http.get("/health")
        assert (health.status_code, health.json()["stage"]) == (503, stage)
        assert server.process.wait(120) == 1
        assert f"no progress for {limit} s while {stage} ({flag} sets" in server.log.splitlines()[-1]


def test_checks_find_their_kernels_built_ahead(rocm, tmp_path, monkeypatch):
    monkeypatch.setenv("SAMEBIT_CACHE", str(tmp_path))
    checks = [check for check in every_check() if check.name in ("embed-Q8_0", "normalize-192")]
    with closing(open_gpu("rocm", graphs=False)) as gpu, closing(BuildsAhead()) as ahead:
        ahead.for_gpu(gpu.device.gpu, checks)
        ahead.wait()
    monkeypatch.setattr(build._Workers, "compile", lambda _, kernel, text: pytest.fail(f"built {kernel}"))
    findings = check_kernels(checks, partial(open_gpu, "rocm", graphs=False))
    assert [finding.verdict for finding in findings] == ["pass", "pass"]
