"""The Bits view shows what the server's records say."""

import json
import math
import struct

from playwright.sync_api import expect

from samebit.server.serving.records.record import decode_record

LONG_PROMPT = "A prompt that fills a few pages of the cache. " * 3


def record_of(server, message):
    return server.http.get(f"/v1/plans/{message['response']}").json()


def verdict(tab):
    return tab.page.locator(".verdict")


def tokens(tab, attribute):
    read = f"nodes => nodes.map(node => node.dataset.{attribute})"
    return tab.page.locator(".tokens [data-position]").evaluate_all(read)


def test_each_token_is_coloured_by_how_it_was_computed_or_by_its_chance(tab, server):
    tab.set(temperature=0, max_tokens=40)
    tab.ask(LONG_PROMPT)
    tab.ask("And then?")
    reply = tab.messages()[-1]
    record, timings = record_of(server, reply), reply["timings"]
    prompt, length = len(record["prompt_ids"]), len(record["prompt_ids"] + record["output_ids"])
    tab.reply.get_by_role("link", name="Bits").click()
    tab.page.get_by_role("button", name="Show more").click()
    expect(tab.page.locator(".tokens [data-position]")).to_have_count(length)

    kinds, cached, accepted = tokens(tab, "kind"), timings["cache_n"], timings["draft_n_accepted"]
    assert cached and accepted
    assert kinds[: prompt + 1] == ["cache"] * cached + ["prefill"] * (prompt + 1 - cached)
    assert set(kinds[prompt + 1 :]) == {"decode", "draft"} and kinds.count("draft") == accepted
    expect(tab.page.locator(".legend [data-kind=draft] .muted")).to_have_text(str(accepted))
    colours = "nodes => new Set(nodes.map(node => getComputedStyle(node).backgroundColor)).size"
    assert tab.page.locator(".tokens [data-position]").evaluate_all(colours) == 4

    tab.page.get_by_role("radiogroup").get_by_text("Probability").click()
    chances = [math.exp(struct.unpack("f", struct.pack("I", bits))[0]) for bits in record["logprob_bits"]]
    bands = [str(sum(chance < least for least in (0.9, 0.6, 0.3, 0.1))) for chance in chances]
    assert tokens(tab, "chance") == [None] * prompt + bands
    assert tab.page.locator(".tokens [data-position]").evaluate_all(colours) == len(set(bands)) + 1

    position = kinds.index("draft")
    tab.page.locator(f"[data-position='{position - 1}']").click()
    tab.page.keyboard.press("ArrowRight")
    span = next(span for span in record["spans"] if span["start"] < position <= span["end"])
    inspector = tab.page.locator(".inspector")
    for fact in (
        "Verified draft",
        f"{record['logprob_bits'][position - prompt]:08x}",
        f"bucket {span['bucket']},",
    ):
        expect(inspector).to_contain_text(fact)
    tried = f"{span['end'] - span['start'] - 1} of {len(span['drafted'])} accepted ({span['drafter']})"
    expect(inspector).to_contain_text(tried)
    plans = server.http.get("/v1/plans").json()["plans"]
    plan = next(plan for plan in plans if (plan["role"], plan["bucket"]) == ("step", span["bucket"]))
    inspector.locator("summary").click()
    expect(inspector.locator(".kernels code")).to_have_text([each["kernel"] for each in plan["kernels"]])
    tab.page.keyboard.press("Shift+Tab")
    tab.page.keyboard.press("Home")
    expect(inspector).to_contain_text("First computed byprefill of 0")

    saved = tab.download(tab.button("Save the record"))
    assert json.loads(saved) == record and decode_record(saved, "the download").id == reply["response"]


def test_a_cold_run_has_the_same_bits_and_another_seed_does_not(tab, server):
    tab.set(temperature=2)
    tab.ask(LONG_PROMPT)
    tab.button("Regenerate").click()
    expect(tab.reply).to_contain_text("2 / 2")
    tab.wait()
    tab.view("Bits")
    tab.button("Run again cold").click()
    expect(verdict(tab)).to_contain_text("The same bits")
    warm, cold = tab.page.locator(".panel").all()
    assert warm.locator(".tokens [data-kind=cache]").count() > 0
    assert cold.locator(".tokens [data-kind=cache]").count() == 0

    tab.page.get_by_label("Compare with").select_option(index=1)
    expect(verdict(tab)).to_contain_text("These settings differ: seed.")
    _, first, second = tab.messages()
    found = server.http.get("/v1/explain", params={"a": second["response"], "b": first["response"]}).json()
    for panel in (warm, cold):
        expect(panel.locator(".parting")).to_have_attribute("data-position", str(found["position"]))


def test_a_cold_run_that_differs_is_not_called_the_same(tab):
    tab.ask("Hello")
    tab.view("Bits")
    tab.steer(messages=[{"role": "user", "content": "Help"}])
    tab.button("Run again cold").click()
    expect(verdict(tab)).to_contain_text("They part in the prompt")
    expect(verdict(tab)).to_contain_text('A has "l" and B has "p"')


def test_a_stopped_reply_is_run_as_far_as_it_got(tab):
    tab.set(max_tokens=16000)
    tab.send("Go on")
    expect(tab.answer).not_to_be_empty()
    tab.button("Stop").click()
    tab.reply.get_by_role("link", name="Bits").click()
    tab.button("Run again cold").click()
    expect(verdict(tab)).to_contain_text("The same bits")


def test_with_its_record_gone_only_a_replys_text_is_compared(tab, visit, server):
    tab.view("Bits")
    expect(tab.page.get_by_role("heading", name="No replies yet")).to_be_visible()
    tab.view("Chat")
    tab.ask("Hello")
    saved = tab.export()
    saved["conversations"][0]["messages"][1]["response"] = "chatcmpl-expired"
    other = visit(server.url)
    other.upload(saved)
    expect(other.notice).to_contain_text("Imported")
    other.view("Bits")
    expect(verdict(other)).to_contain_text("no longer has this record")
    other.button("Run again cold").click()
    expect(verdict(other)).to_contain_text("The same text")
