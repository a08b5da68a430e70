"""The Chat view, in Chromium, against a real server."""

import re

from playwright.sync_api import expect

from tests.page.browsing import CHAT, PHONE, STEADY, conversation, export_of, paused
from tests.serving.servers import wait_until

CODE = 'def greet(name):\n\n    return f"<{name}> é"'
MARKDOWN = f"# Title\n\n**bold**\n\n- one\n- two\n\n| a | b |\n|-|-:|\n| 1 | 2 |\n\n```python\n{CODE}\n```"
CLIPBOARD = ["clipboard-read", "clipboard-write"]


def start_endless_reply(tab):
    tab.steer(max_tokens=16000)
    tab.send("Go on")
    expect(tab.answer).not_to_be_empty()


def test_markdown_is_rendered_and_code_is_coloured_and_copied(visit, server):
    tab = visit(server.url, permissions=CLIPBOARD)
    tab.dictate(MARKDOWN)
    tab.ask("Show me")
    for selector, text in {"h1": "Title", "strong": "bold", "li": ["one", "two"], "td.right": "2"}.items():
        expect(tab.answer.locator(selector)).to_have_text(text)
    colour = "node => getComputedStyle(node).color"
    assert tab.answer.locator(".keyword").first.evaluate(colour) != tab.answer.locator("pre").evaluate(colour)

    tab.button("Copy").click()
    expect(tab.button("Copied")).to_be_visible()
    assert tab.page.evaluate("navigator.clipboard.readText()") == CODE
    tab.button("Copy message", tab.reply).click()
    wait_until(lambda: tab.page.evaluate("navigator.clipboard.readText()") == MARKDOWN, "the copy")

    # Plain HTTP from another machine has no navigator.clipboard.
    tab.page.evaluate("() => { window.board = navigator.clipboard; delete Navigator.prototype.clipboard }")
    tab.button("Copy").click()
    wait_until(lambda: tab.page.evaluate("board.readText()") == CODE, "the copy")


def test_a_streaming_reply_keeps_its_finished_blocks_and_can_be_stopped(tab, server):
    tab.steer(regex=r"# Title\n\n([a-z]{15}\n\n){900}", max_tokens=16000, ignore_eos=False)
    tab.send("Go on")
    expect(tab.answer.locator("p").nth(1)).to_be_attached()
    heading = tab.answer.locator("h1").element_handle()
    blocks, asked = tab.answer.locator("p").count(), len(tab.sent("/page/markdown"))
    expect(tab.answer.locator("p").nth(blocks + 2)).to_be_attached()
    expect(tab.reply.locator(".stats")).to_contain_text("tok/s")
    tab.button("Stop").click()
    tab.wait()
    expect(tab.reply).to_contain_text("Stopped.")
    assert heading.evaluate("node => node.isConnected")
    later = tab.sent("/page/markdown")[asked:]
    assert later and not any("Title" in passage["text"] for passage in later)
    assert tab.answer.inner_text().split() == tab.messages()[-1]["content"].split()[1:]
    wait_until(lambda: server.metric("samebit_requests_running") == 0, "the server to stop too")


def test_settings_reach_the_model_and_the_figures_are_the_servers(tab, server):
    sampling = {"temperature": 0.5, "top_p": 0.9, "top_k": 30, "min_p": 0.01, "repeat_penalty": 1.1}
    sampling |= {"presence_penalty": 0.1, "frequency_penalty": -0.1, "seed": 2**64 - 3}
    tab.set(system="Be brief. " * 20, max_tokens=17, **sampling)
    tab.ask("First")
    tab.ask("Second")
    _, first, _, second = tab.messages()
    record = server.http.get(f"/v1/plans/{second['response']}").json()
    assert {name: record["sampling"][name] for name in sampling} == sampling
    history = [message["content"] for message in tab.sent()[-1]["messages"]]
    assert history == ["Be brief. " * 20, "First", first["content"], "Second"]

    cached = sum(span["end"] - span["start"] for span in record["spans"] if span["kind"] == "cache")
    drafts = [span for span in record["spans"] if span["kind"] == "verify"]
    accepted = sum(span["end"] - span["start"] - 1 for span in drafts)
    assert cached and drafts
    expect(tab.reply.locator(".stats > span")).to_have_text(
        [
            re.compile(r"[\d.,]+ tok/s"),
            "17 tokens",
            re.compile(r"first in [\d.]+ m?s"),
            f"{cached} of {len(record['prompt_ids'])} cached",
            f"{accepted} of {sum(len(span['drafted']) for span in drafts)} drafts accepted",
            f"seed {2**64 - 3}",
        ]
    )
    expect(tab.reply).to_contain_text("reached its limit")

    tab.page.get_by_role("link", name="New chat").click()
    tab.page.reload()
    tab.button("Settings").click()
    expect(tab.page.get_by_label("Top-k")).to_have_value("30")
    tab.page.get_by_label("Seed").fill(str(2**64))
    tab.button("Done").click()
    expect(tab.page.locator("#settings [name=seed]:invalid")).to_be_visible()


def test_thinking_is_folded(tab):
    tab.dictate("The answer.")
    tab.set(thinking="on", thinking_budget=12, seed=1)
    tab.ask("Think")
    expect(tab.answer).to_have_text("The answer.")
    thought = tab.reply.locator(".thinking .markdown")
    expect(thought).to_be_hidden()
    tab.reply.get_by_text("Thinking", exact=True).click()
    expect(thought).to_contain_text(re.search(r"w\d+", tab.messages()[-1]["reasoning"])[0])


def test_an_edit_or_a_second_try_keeps_the_earlier_version(tab):
    tab.dictate("First answer")
    tab.ask("Question")
    tab.dictate("Second answer")
    tab.button("Regenerate").click()
    expect(tab.answer).to_have_text("Second answer")
    tab.wait()
    assert len({request["seed"] for request in tab.sent()}) == 2

    tab.dictate("Third answer")
    tab.button("Edit").click()
    tab.page.get_by_label("Edited message").fill("Another question")
    tab.button("Send edit").click()
    expect(tab.answer).to_have_text("Third answer")
    tab.wait()
    assert tab.sent()[-1]["messages"] == [{"role": "user", "content": "Another question"}]

    tab.button("Previous version").click()
    expect(tab.prompts).to_have_text(["Question"])
    expect(tab.answer).to_have_text("Second answer")
    tab.button("Previous version", tab.reply).click()
    expect(tab.answer).to_have_text("First answer")


def test_a_failed_send_loses_nothing(tab):
    typed = "  Two lines,\n  with spaces  "
    tab.page.context.set_offline(True)
    tab.ask(typed)
    expect(tab.reply.get_by_role("alert")).to_have_text("The server cannot be reached.")
    expect(tab.page.locator("#health")).to_have_text("Offline")
    tab.page.context.set_offline(False)
    tab.prompt.fill("Not sent yet")
    tab.page.reload()
    expect(tab.prompt).to_have_value("Not sent yet")
    assert tab.prompts.text_content() == typed

    tab.dictate("At last")
    tab.button("Try again").click()
    expect(tab.answer).to_have_text("At last")
    tab.wait()
    assert tab.sent()[-1]["messages"] == [{"role": "user", "content": typed}]

    tab.ask("x" * 17000)
    expect(tab.reply.get_by_role("alert")).to_contain_text("context")
    tab.button("Edit").last.click()
    expect(tab.page.get_by_label("Edited message")).to_have_value("x" * 17000)


def test_a_stream_that_breaks_off_is_kept_and_marked(tab):
    def cut(route):
        events = route.fetch(post_data=route.request.post_data_json | STEADY).text().split("\n\n")
        route.fulfill(content_type="text/event-stream", body="\n\n".join([*events[:-3], ""]))

    tab.page.route(CHAT, cut)
    tab.ask("Hello")
    expect(tab.reply.get_by_role("alert")).to_contain_text("connection was lost")
    expect(tab.answer).not_to_be_empty()


def test_text_is_shown_plainly_while_the_renderer_is_out_of_reach(tab):
    tab.page.route("**/page/markdown", lambda route: route.abort())
    tab.dictate("**Bold**")
    tab.send("Hello")
    expect(tab.answer).to_have_text("**Bold**")
    tab.page.unroute("**/page/markdown")
    expect(tab.answer.locator("strong")).to_have_text("Bold")


def test_a_long_prompt_shows_its_progress(tab, server):
    tab.send("Many words. " * 1300)
    expect(tab.reply).to_contain_text(re.compile(r"Reading the prompt [1-9]\d?%"))
    with paused(server.engine):
        assert 0 < tab.reply.get_by_role("progressbar").evaluate("bar => bar.position") < 1
        tab.page.keyboard.press("Escape")
        expect(tab.reply).to_contain_text("Stopped.")


def test_a_reply_goes_on_behind_another_chat_and_survives_a_reload(tab):
    start_endless_reply(tab)
    tab.page.get_by_role("link", name="New chat").click()
    expect(tab.replies).to_have_count(0)
    tab.dictate("Meanwhile")
    tab.ask("Another")
    tab.page.get_by_role("link", name="Go on").click()
    expect(tab.button("Stop")).to_be_visible()
    tab.page.reload()
    expect(tab.reply).to_contain_text("not finished")
    expect(tab.answer).not_to_be_empty()


def test_the_end_is_followed_until_the_reader_scrolls_away(tab):
    tab.upload(export_of(conversation([(f"Question {n}", f"**Answer {n}**\n\nMore") for n in range(100)])))
    tab.page.get_by_role("link", name="Question 0").click()
    expect(tab.answer.locator("strong")).to_be_in_viewport()
    assert len(tab.sent("/page/markdown")) < 40  # only those near the window

    start_endless_reply(tab)
    expect(tab.reply.locator(".stats")).to_be_in_viewport()
    tab.page.mouse.move(700, 300)
    tab.page.mouse.wheel(0, -100_000)
    expect(tab.replies.first.locator("strong")).to_be_in_viewport()
    length = len(tab.answer.text_content())
    wait_until(lambda: len(tab.answer.text_content()) > length + 100, "more of the reply")
    expect(tab.replies.first).to_be_in_viewport()
    tab.button("Go to the end").click()
    expect(tab.reply.locator(".stats")).to_be_in_viewport()


def test_the_keyboard_alone_will_do(tab):
    keyboard = tab.page.keyboard

    def go_back_to(name):
        focused = "document.activeElement.ariaLabel ?? document.activeElement.textContent"
        for _ in range(30):
            keyboard.press("Shift+Tab")
            if tab.page.evaluate(focused) == name:
                return keyboard.press("Enter")
        raise AssertionError(f"{name} cannot be reached")

    expect(tab.prompt).to_be_focused()
    for key in ("Enter", "a", "Shift+Enter", "b", "Enter"):
        keyboard.press(key)
    tab.wait()
    assert tab.prompts.text_content() == "a\nb"
    go_back_to("Edit")
    keyboard.type("c\n")
    expect(tab.prompts).to_have_text("a\nbc")
    tab.wait()
    go_back_to("Regenerate")
    expect(tab.reply).to_contain_text("2 / 2")
    go_back_to("Status")
    expect(tab.page.get_by_role("heading", name="Memory plan")).to_be_visible()


def test_every_view_fits_a_phone(visit, server):
    tab = visit(server.url, **PHONE)
    tab.prompt.tap()
    tab.page.keyboard.type("a\nb")
    expect(tab.prompt).to_have_value("a\nb")
    wide = "w" * 90
    tab.dictate(f"{wide}\n\n```\n{wide}\n```\n\n|{wide}|\n|-|\n")
    tab.ask(wide)
    assert tab.overflow() == []
    tab.button("Settings").tap()
    assert tab.overflow() == []
    tab.button("Done").tap()
    for view, sign in {"Bits": "Position", "Status": "Fingerprint"}.items():
        tab.view(view)
        expect(tab.page.get_by_text(sign, exact=True)).to_be_visible()
        assert tab.overflow() == []
    expect(tab.page.locator("#sidebar")).to_be_hidden()
    tab.button("Conversations").tap()
    tab.page.get_by_role("link", name="www").tap()
    expect(tab.page.locator("#sidebar")).to_be_hidden()
    expect(tab.answer).to_be_visible()


def test_the_page_works_under_a_proxys_prefix(visit, server):
    def forward(route):
        url = route.request.url
        route.continue_(url=url.replace("/llm/", "/")) if "/llm/" in url else route.abort()

    tab = visit(f"{server.url}/health")
    tab.page.route("**", forward)
    tab.page.goto(f"{server.url}/llm/")
    tab.ask("Hello")
    tab.view("Bits")
    expect(tab.page.locator(".inspector")).to_contain_text("Position")
    expect(tab.page.locator("#health")).to_have_text("Ready")


def test_the_theme_follows_the_system_until_one_is_chosen(visit, server):
    tab = visit(server.url, color_scheme="dark")
    tab.prompt.fill("Hello")
    accent = tab.button("Send").evaluate("node => getComputedStyle(node).backgroundColor")
    tab.button("Send").hover()
    expect(tab.button("Send")).to_have_css("background-color", accent)
    dark, light = (re.compile(rf"rgb\(\d{{{digits}}},") for digits in (2, 3))
    expect(tab.page.locator("body")).to_have_css("background-color", dark)
    tab.button("Switch between light and dark").click()
    tab.page.reload()
    expect(tab.page.locator("body")).to_have_css("background-color", light)
