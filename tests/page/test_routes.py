"""The page's files, its own routes, and the flags that turn it off."""

import re

import pytest

from samebit.server.cli import llama_server
from samebit.server.cli.server_flags import server_settings
from samebit.server.web.page.files import FOLDER, MEDIA_TYPES
from samebit.server.web.page.passages import LONGEST_PASSAGE
from tests.page.browsing import child
from tests.serving import scripted_engine
from tests.serving.servers import is_gone, serving, wait_until


def test_every_file_is_served_under_the_policy_and_names_no_other_site(server):
    for path in FOLDER.iterdir():
        response = server.http.get("/" if path.suffix == ".html" else f"/page/static/{path.name}")
        assert response.content == path.read_bytes()
        assert response.headers["content-type"].startswith(MEDIA_TYPES[path.suffix])
        policy = dict(rule.split(" ", 1) for rule in response.headers["content-security-policy"].split("; "))
        assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
        assert policy.pop("img-src") == "'self' data:"  # attached images, which fetch nothing
        assert {value for name, value in policy.items() if name.endswith("-src")} == {"'none'", "'self'"}
        assert set(re.findall(r"https?://[^\s\"']+", response.text)) <= {"http://www.w3.org/2000/svg"}


def test_an_unchanged_file_is_not_sent_again(server):
    tag = server.http.get("/").headers["etag"]
    assert server.http.get("/", headers={"If-None-Match": tag}).status_code == 304
    assert server.http.get("/page/static/main.js", headers={"If-None-Match": tag}).status_code == 200
    assert server.http.head("/").status_code == 200


@pytest.mark.parametrize("name", ["absent.js", "..%2Ffiles.py", "%2E%2E/status", ""])
def test_nothing_else_is_a_file(server, name):
    assert server.http.get(f"/page/static/{name}").status_code == 404


@pytest.mark.parametrize("body", [{}, {"text": 1}, {"text": "x" * (LONGEST_PASSAGE + 1)}], ids=len)
def test_a_bad_passage_is_refused(server, body):
    response = server.http.post("/page/markdown", json=body)
    assert (response.status_code, response.json()["error"]["param"]) == (400, "text")


def test_a_renderer_that_dies_is_replaced(server):
    def render():
        return server.post("/page/markdown", text="*a*", final=True)["finished"]

    assert render() == ["<p><em>a</em></p>\n"]
    renderer = child(server, "render_worker")
    renderer.kill()
    wait_until(lambda: is_gone(renderer), "the renderer to die")
    assert render() == ["<p><em>a</em></p>\n"]


def test_no_ui_leaves_only_the_api(generated):
    with serving(generated("tiny"), "--no-ui", engine=scripted_engine.MODULE, key="secret") as server:
        for path in ("/", "/page/static/main.js", "/page/status"):
            assert server.http.get(path).status_code == 404
            assert server.http.get(path, headers={"Authorization": ""}).status_code == 401
        assert server.http.post("/page/markdown", json={"text": ""}).status_code == 404
        assert server.http.get("/v1/models").status_code == 200


@pytest.mark.parametrize(
    ("flags", "variable", "served"),
    [
        ("", "", True),
        ("--no-ui", "", False),
        ("--no-webui", "", False),
        ("--no_webui", "", False),
        ("--no-ui --webui", "", True),
        ("--ui --no-webui", "", False),
        ("", "UI=false", False),
        ("", "WEBUI=0", False),
        ("", "NO_UI=1", False),
        ("", "NO_WEBUI=true", False),
        ("", "UI=on", True),
        ("--ui", "NO_WEBUI=1", True),
    ],
)
def test_llama_servers_switches_are_obeyed(monkeypatch, caplog, flags, variable, served):
    if variable:
        monkeypatch.setenv(*f"LLAMA_ARG_{variable}".split("="))
    args, _ = llama_server.parse(["-m", "model.gguf", *flags.split()])
    assert server_settings(args, True).access.page == served
    assert not caplog.records
