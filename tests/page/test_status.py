"""The Status view, and the page while an engine loads or restarts."""

import re

from playwright.sync_api import expect

from tests.page.browsing import paused
from tests.serving import scripted_engine
from tests.serving.servers import Server, serve_command, wait_until

ONE_TOKEN = {"max_tokens": 1, "stream": False, "stream_options": None}


def card(tab, title):
    return tab.page.locator(".card").filter(has=tab.page.get_by_role("heading", name=title, exact=True))


def fact(tab, title, name):
    return card(tab, title).locator(f"dt:text-is('{name}') + dd, dt:has(:text-is('{name}')) + dd")


def test_status_follows_the_server(tab, server):
    expect(tab.page.locator("#health")).to_have_text("Ready")
    tab.steer(max_tokens=16000)
    tab.send("Go on")
    tab.view("Status")
    cells = card(tab, "Running requests").locator("tbody td")
    expect(cells.nth(1)).to_have_text("Writing")
    (sent,) = tab.sent()
    prompt_tokens = server.post("/v1/chat/completions", **sent | ONE_TOKEN)["usage"]["prompt_tokens"]
    expect(cells).to_have_text(["tiny", "Writing", str(prompt_tokens), *[re.compile(r"\d")] * 3])
    expect(card(tab, "Generation").locator(".figure")).to_have_text(re.compile(r"^[1-9].* tok/s"))
    expect(card(tab, "Time to first token").locator(".figure")).to_have_text(re.compile(r"\d m?s"))
    assert all(
        re.match(r"M[\d.]+ ", path.get_attribute("d")) for path in tab.page.locator(".line, .marks").all()
    )
    with paused(server.engine):
        pages = fact(tab, "Cache", "In use")
        wait_until(
            lambda: pages.inner_text().split()[0] == f"{server.metric('samebit_kv_pages_used'):.0f}",
            "the pages",
        )
    tab.view("Chat")
    tab.button("Stop").click()
    tab.view("Status")
    expect(card(tab, "Running requests")).to_contain_text("None at the moment")

    expect(card(tab, "Models")).to_contain_text(re.compile(r"tiny.*context 16,384.*Loaded"))
    weights = server.metric("samebit_memory_plan_bytes", part="weights") / 2**20
    expect(fact(tab, "Memory plan", "Weights")).to_have_text(f"{weights:.1f} MiB")
    expect(fact(tab, "Engine", "Fingerprint")).to_have_text(
        server.http.get("/v1/plans").json()["fingerprint"]
    )
    expect(card(tab, "Start-up check")).to_contain_text(re.compile("Skipped.*Only a GPU is checked."))

    def fail_the_check(route):
        status = route.fetch().json()
        status["models"][0]["engine"]["self_check"] |= {"status": "failed", "detail": "token 3 differs"}
        route.fulfill(json=status)

    tab.page.route("**/page/status", fail_the_check)
    expect(card(tab, "Start-up check")).to_contain_text(re.compile("Failed.*Token 3 differs"))
    tab.page.unroute_all(behavior="ignoreErrors")


def test_a_reply_outlives_its_engine_with_the_same_bits(tab, server):
    restarts = server.metric("samebit_engine_restarts_total")
    tab.steer(max_tokens=16000)
    tab.send("Go on")
    expect(tab.answer).not_to_be_empty()
    old = server.engine
    old.kill()
    wait_until(lambda: server.engine != old, "another engine")
    with paused(server.engine):
        expect(tab.page.locator("#health")).to_have_text("Restarting")
        expect(tab.reply).to_contain_text("Restarting the engine")
        length = len(tab.messages()[-1]["content"])
    expect(tab.page.locator("#health")).to_have_text("Ready")
    wait_until(lambda: len(tab.answer.text_content()) > length + 50, "the reply to go on")
    tab.button("Stop").click()
    tab.reply.get_by_role("link", name="Bits").click()
    tab.steer()
    tab.button("Run again cold").click()
    expect(tab.page.locator(".verdict")).to_contain_text("The same bits")
    tab.view("Status")
    expect(fact(tab, "Engine", "Restarts")).to_have_text(f"{restarts + 1:.0f}")


def test_a_message_waits_for_the_model_to_load(visit, generated, tmp_path):
    (tmp_path / "hold").touch()
    command = serve_command(generated("tiny"), "--max-tokens", 4, engine=scripted_engine.MODULE)
    with Server(command, env={"SCRIPT_FOLDER": tmp_path}) as server:
        wait_until(server.health, "the port to open")
        tab = visit(server.url)
        expect(tab.page.locator("#loading")).to_contain_text("loading weights 25%")
        tab.send("Hello")
        expect(tab.reply).to_contain_text("loading weights 25%")
        (tmp_path / "hold").unlink()
        expect(tab.reply).to_contain_text("4 tokens")
        assert "refused" not in server.log
    expect(tab.page.locator("#health")).to_have_text("Offline")
