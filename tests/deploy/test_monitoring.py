"""A real Prometheus scrapes a running server, and evaluates every dashboard query and alert rule."""

import json
import math
import re
from contextlib import contextmanager

import pytest
import yaml

from tests.deploy.programs import from_conda, running
from tests.many.routers import serving_many
from tests.serving.scripted_engine import MODULE
from tests.serving.servers import ROOT, free_port, serving, wait_until
from tests.serving.streams import COMPLETIONS

MONITORING = ROOT / "deploy/monitoring"
DASHBOARD = json.loads((MONITORING / "grafana/samebit.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
(GROUP,) = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"]


@pytest.fixture(scope="module")
def server(generated, device):
    flags = ["--mtp", "--open-metrics", "-c", 1024, "--parallel", 2]
    with serving(generated("tiny", draftable=True), *flags, device=device, key="k") as server:
        yield server


@contextmanager
def scraping(server, folder):
    """The shipped configuration, pointed at this server and made quick."""
    port = free_port()
    config = yaml.safe_load((MONITORING / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(MONITORING / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{server.port}"]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    command = [
        from_conda("prometheus"),
        f"--config.file={folder}/prometheus.yml",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    with running(command, port, "/-/ready", folder / "log") as http:
        wait_until(lambda: values(http, "samebit_healthy"), "the first scrape")
        yield http


@pytest.fixture(scope="module")
def prometheus(server, tmp_path_factory):
    with scraping(server, tmp_path_factory.mktemp("prometheus")) as http:
        for _ in range(3):
            server.post(COMPLETIONS, prompt="Hello. " * 30, max_tokens=40, temperature=0, ignore_eos=True)
        wait_until(lambda: values(http, "sum(samebit_requests_total)") == [3], "a scrape after the traffic")
        yield http


def values(prometheus, query):
    answer = prometheus.get("/api/v1/query", params={"query": query}).json()
    assert answer["status"] == "success", answer
    return [float(series["value"][1]) for series in answer["data"]["result"]]


def test_the_counts_are_those_of_the_traffic(prometheus):
    assert values(prometheus, "samebit_generated_tokens_total") == [120]
    assert values(prometheus, "samebit_prompt_tokens_total + samebit_cached_tokens_total") == [3 * 210]
    assert values(prometheus, "samebit_cache_hits_total") == [2]
    assert values(prometheus, "samebit_first_token_seconds_count") == [3]
    assert values(prometheus, "samebit_queue_seconds_count") == [3]
    assert values(prometheus, "samebit_inter_token_seconds_count") == [117]
    assert values(prometheus, "samebit_generated_tokens_per_second > 0")


@pytest.mark.parametrize("query", QUERIES, ids=range(len(QUERIES)))
def test_every_dashboard_query_gives_a_number(prometheus, query):
    assert any(map(math.isfinite, values(prometheus, filled(query, ".*")))), query


def filled(query, model):
    return query.replace("$__rate_interval", "5m").replace("$model", model)


def test_with_many_models_the_menu_leaves_only_the_chosen_ones_series(generated, tmp_path):
    for name in ("used", "unused"):
        (tmp_path / f"{name}.gguf").symlink_to(generated("tiny"))
    with serving_many("--models-dir", tmp_path, engine=MODULE) as server, scraping(server, tmp_path) as http:
        server.post(COMPLETIONS, model="used", prompt="x", max_tokens=5)
        wait_until(lambda: values(http, 'samebit_generated_tokens_total{model="used"}') == [5], "a scrape")
        for query in QUERIES:
            answer = http.get("/api/v1/query", params={"query": filled(query, "unused")}).json()
            assert {series["metric"].get("model") for series in answer["data"]["result"]} <= {"unused", None}
        generating = next(query for query in QUERIES if "rate(samebit_generated_tokens_total" in query)
        assert values(http, filled(generating, "used")) > values(http, filled(generating, "unused")) == [0]


@pytest.mark.parametrize("rule", GROUP["rules"], ids=lambda rule: rule["alert"])
def test_every_rule_reads_series_that_exist_and_is_quiet_on_a_healthy_server(prometheus, rule):
    measure = re.fullmatch(r"(.+) (?:==|>) [\d.]+", rule["expr"])[1]
    assert values(prometheus, measure)
    assert not values(prometheus, rule["expr"])


def test_prometheus_runs_the_rules_and_an_engine_restart_fires_its_alert(prometheus, server):
    def rules():
        (group,) = prometheus.get("/api/v1/rules").json()["data"]["groups"]
        return {rule["name"]: rule for rule in group["rules"]}

    server.engine.kill()
    wait_until(lambda: rules()["SamebitEngineRestarted"]["state"] == "firing", "the alert")
    assert [rule["health"] for rule in rules().values()] == ["ok"] * len(GROUP["rules"])
