"""Conversations in the browser's database and in exported files. stored/ has a sample of each version."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.page.browsing import conversation, export_of

SAMPLES = sorted((Path(__file__).parent / "stored").glob("conversations-*.json"))
# As the release that brought version 1 laid out its database.
FILL_DATABASE = """conversations => new Promise(done => {
  const opening = indexedDB.open("samebit", 1);
  opening.onupgradeneeded = () => {
    const table = opening.result.createObjectStore("conversations", { keyPath: "id" });
    for (const each of conversations) table.put(each);
  };
  opening.onsuccess = () => done(opening.result.close());
})"""


def with_database(visit, server, conversations):
    tab = visit(f"{server.url}/health")
    tab.page.evaluate(FILL_DATABASE, conversations)
    tab.page.goto(server.url)
    return tab


def titles(tab):
    return tab.page.locator("#conversations a")


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
@pytest.mark.parametrize("source", ["file", "database"])
def test_each_stored_version_opens_whole(visit, server, sample, source):
    stored = json.loads(sample.read_text())
    if source == "database":
        tab = with_database(visit, server, stored["conversations"])
    else:
        tab = visit(server.url)
        tab.upload(b"\xef\xbb\xbf" + sample.read_bytes().replace(b"\n", b"\r\n"))
        expect(tab.notice).to_have_text("Imported 1 conversation.")
        tab.page.reload()
    titles(tab).click()
    expect(tab.prompts).to_have_text(["Name a colour", "And another, s'il vous plaît"])
    expect(tab.replies.first.locator("strong")).to_have_text("Blue")
    expect(tab.replies.first).to_contain_text(f"seed {2**64 - 3}")
    expect(tab.replies.first).to_contain_text("2 / 2")
    expect(tab.reply.get_by_role("alert")).to_have_text("The server cannot be reached.")
    assert tab.export() == stored


def test_what_is_written_today_has_a_sample_and_moves_to_another_browser(tab, visit, server):
    tab.ask("Hello")
    written = tab.export()
    sample = json.loads((SAMPLES[0].parent / f"conversations-{written['version']}.json").read_text())
    ours, theirs = written["conversations"][0], sample["conversations"][0]
    assert ours.keys() == theirs.keys()
    assert set().union(*ours["messages"]) <= set().union(*theirs["messages"])

    other = visit(server.url)
    for _ in ("once", "twice"):
        other.upload(written)
        expect(other.notice).to_have_text("Imported 1 conversation.")
        other.button("Dismiss").click()
    assert other.export() == written


def test_a_bad_file_is_refused_whole_with_its_cause(tab):
    good = conversation([("a", "b")], "good")

    def with_message(**fields):
        return export_of(good, good | {"messages": [good["messages"][0] | fields]})

    for content, cause in [
        (b"\xff{", "it is not JSON"),
        (b"null", "not an export"),
        (export_of(good) | {"version": 2}, "version 2, which needs a newer samebit"),
        (export_of(good, None), 'conversation 2 has a missing or wrong "id"'),
        (with_message(content=None), 'message 1 of conversation 2 has a missing or wrong "content"'),
        (with_message(parent="m0"), "does not follow its parent"),
        (with_message(response="../slots"), 'wrong "response"'),
        (with_message(settings={"seed": "1,x"}), 'wrong "settings"'),
    ]:
        tab.upload(content)
        expect(tab.notice).to_contain_text(cause)
    expect(titles(tab)).to_have_count(0)


def test_a_newer_releases_conversation_is_left_alone(visit, server):
    tab = with_database(visit, server, [{"id": "new", "version": 2, "turns": ["kept"]}])
    expect(tab.notice).to_contain_text("newer samebit")
    tab.upload(export_of(conversation([("a", "b")], "new")))
    expect(tab.notice).to_contain_text("could not be saved")
    tab.page.reload()
    expect(tab.notice).to_contain_text("They are kept")


def test_two_tabs_share_renaming_replies_and_deleting(tab, visit, server):
    tab.dictate("One")
    tab.ask("First")
    other = visit(tab.page.url, beside=tab)
    other.dictate("Two")
    expect(other.answer).to_have_text("One")
    other.ask("Second")
    expect(tab.prompts).to_have_text(["First", "Second"])
    expect(tab.answer).to_have_text("Two")

    tab.button("Options for First").click()
    alone = json.loads(tab.download(tab.button("Export", tab.page.get_by_role("dialog"))))
    assert [each["content"] for each in alone["conversations"][0]["messages"]] == [
        "First",
        "One",
        "Second",
        "Two",
    ]
    tab.page.get_by_label("Title").fill("Renamed")
    tab.page.get_by_label("Title").press("Enter")
    expect(titles(other)).to_have_text(["Renamed"])

    tab.page.once("dialog", lambda question: question.accept())
    tab.button("Options for Renamed").click()
    tab.button("Delete").click()
    expect(other.replies).to_have_count(0)
    other.page.reload()
    expect(other.page.get_by_text("No conversations yet")).to_be_visible()


def test_a_browser_that_will_store_nothing_still_chats_and_exports(visit, server):
    tab = visit(f"{server.url}/health")
    tab.page.add_init_script("""for (const name of ["localStorage", "sessionStorage", "indexedDB"])
        Object.defineProperty(window, name, { get() { throw new DOMException("Denied") } })""")
    tab.page.goto(server.url)
    tab.set(max_tokens=3)
    tab.ask("Hello")
    expect(tab.notice).to_contain_text("export it before you leave")
    assert tab.messages()[-1]["timings"]["predicted_n"] == 3
