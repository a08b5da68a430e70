"""A hostile text stays text, and a server with a key is used only with it."""

import socket

import httpx
import pytest
from playwright.sync_api import expect

from tests.page.browsing import child
from tests.serving import scripted_engine
from tests.serving.servers import is_gone, serving, wait_until

HOSTILE = """<script>document.title = "run"</script><img src="{at}/a" onerror="document.title = 'run'">

<link rel="prefetch" href="{at}/b"><meta http-equiv="refresh" content="0; {at}/c"><iframe src="{at}/d">

<style>@import "{at}/e";</style><svg onload="document.title = 'run'"><form action="{at}/f"><base href="{at}">

![picture]({at}/g) ![own](/slots) [run](javascript:document.title='run') [data](data:text/html,x)
[link]({at}/h "x\\" onmouseover=\\"document.title = 'run'") <JaVaScRiPt:alert(1)>

```"><img/src={at}/i>
</code></pre><img src="{at}/j">
```"""
KEY = "sé cret"


@pytest.fixture
def bystander():
    """A port for a reply to aim at. A connection would wait in its queue."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield listener


def test_a_hostile_text_runs_nothing_and_fetches_nothing(tab, server, bystander):
    address = f"http://127.0.0.1:{bystander.getsockname()[1]}"
    text = HOSTILE.format(at=address)
    active = tab.page.locator("body :is(script, style, iframe, link, meta, base, [onload], [onmouseover])")
    tab.dictate(text)
    tab.set(system=text)
    tab.ask(text)
    for _ in ("as it streamed", "as it was stored"):
        expect(tab.answer.locator("pre")).to_have_text(f'</code></pre><img src="{address}/j">')
        expect(tab.answer).to_contain_text('<script>document.title = "run"</script>')
        assert tab.prompts.text_content() == text
        links = tab.answer.locator("a").evaluate_all("links => links.map(a => [a.href, a.rel])")
        assert links == [[f"{address}/{name}", "noopener noreferrer"] for name in "gh"]
        assert active.count() == tab.page.locator("#messages img, #conversations img").count() == 0
        assert tab.page.title() != "run"
        tab.page.reload()
    tab.view("Bits")
    expect(tab.page.locator(".reply-tokens")).to_contain_text("<iframe")
    assert active.count() == tab.page.locator("#bits img").count() == 0

    own = tuple(f"{server.url}/{start}" for start in ("page/", "v1/", "metrics", "#"))
    assert {request.url for request in tab.requests if not request.url.startswith(own)} == {f"{server.url}/"}
    with pytest.raises(BlockingIOError):
        bystander.accept()


def test_the_policy_would_stop_what_a_faulty_renderer_let_through(tab, bystander):
    text = HOSTILE.format(at=f"http://127.0.0.1:{bystander.getsockname()[1]}").partition("\n")[0]
    rendering = {"finished": [text], "open": "", "rest": ""}
    tab.page.route("**/page/markdown", lambda route: route.fulfill(json=rendering))
    tab.ask("Hello")
    assert tab.answer.locator("img").first.evaluate("image => image.decode().then(() => 1, () => 0)") == 0
    wait_until(lambda: tab.page.title() and len(tab.faults) >= 2, "the image and its handler to be refused")
    assert all("Content Security Policy" in fault for fault in tab.faults) and tab.page.title() != "run"
    with pytest.raises(BlockingIOError):
        bystander.accept()
    tab.page.close()
    tab.faults.clear()


def test_the_key_is_asked_for_and_only_the_files_need_none(visit, generated):
    flags = ["--api-key", KEY, "--max-tokens", 4]
    with serving(generated("tiny"), *flags, engine=scripted_engine.MODULE) as server:
        with httpx.Client(base_url=server.url, trust_env=False) as http:
            assert http.get("/page/status").status_code == 401
            assert http.get("/page/static/%2E%2E/status").status_code == 404
            assert http.post("/page/markdown", json={"text": ""}).status_code == 401

        tab = visit(server.url)
        dialog, field = tab.page.get_by_role("dialog"), tab.page.get_by_label("API key", exact=True)
        field.press("Escape")
        expect(tab.page.locator("#health")).to_have_text("Needs a key")
        tab.send("Typed before the key")
        field.fill("wrong")
        field.press("Enter")
        expect(dialog).to_contain_text("did not accept")
        expect(dialog.get_by_role("alert")).to_be_visible()
        field.fill(f" {KEY} ")
        field.press("Enter")
        expect(tab.reply).to_contain_text("4 tokens")
        tab.page.reload()
        expect(tab.page.locator("#health")).to_have_text("Ready")
        assert "cret" not in str(tab.export()) + str([request.url for request in tab.requests])

        second = visit(server.url, beside=tab)
        second.page.get_by_label("API key", exact=True).press("Escape")
        second.button("Enter the key").click()
        second.page.get_by_label("API key", exact=True).fill(KEY)
        second.page.get_by_label("Remember").check()
        second.button("Continue").click()
        expect(second.page.locator("#health")).to_have_text("Ready")
        expect(visit(server.url, beside=tab).page.locator("#health")).to_have_text("Ready")
        renderer = child(server, "render_worker")
    wait_until(lambda: is_gone(renderer), "the renderer to end with the server")
