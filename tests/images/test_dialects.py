"""Images through each dialect, as far as the job that the engine would get."""

import pytest

from samebit.server.chat import limits
from samebit.server.images import pictures
from tests.api.hosting import CHAT, MESSAGES, RESPONSES, hosting
from tests.images.drawing import chat_part, data_url, in_base64, messages_part, pattern, responses_part, saved
from tests.images.seeing import SeeingScript

PARTS = {CHAT: chat_part, RESPONSES: responses_part, MESSAGES: messages_part}
COUNTERS = {
    CHAT: f"{CHAT}/input_tokens",
    RESPONSES: f"{RESPONSES}/input_tokens",
    MESSAGES: f"{MESSAGES}/count_tokens",
}
A, B = pattern(256, 256), pattern(256, 256, seed=1)
SHOWN = "<|vision_start|>[8x8]<|vision_end|>"
dialects = pytest.mark.parametrize("path", PARTS)


@pytest.fixture(scope="module")
def hosted(pair):
    with hosting(SeeingScript(pair[0])) as host:
        yield host


@pytest.fixture
def host(hosted):
    hosted.script.reset()
    return hosted


def turn(*parts, role="user"):
    return {
        "role": role,
        "content": [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts],
    }


def body(path, *turns):
    return {"input": turns} if path == RESPONSES else {"messages": turns, "max_tokens": 16}


def with_result(path, *parts):
    """A question, a call, and a result with these parts."""
    content, question = turn(*parts)["content"], turn("Look.")
    if path == RESPONSES:
        call = {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"}
        return body(path, question, call, {"type": "function_call_output", "call_id": "c", "output": content})
    if path == MESSAGES:
        call = turn({"type": "tool_use", "id": "c", "name": "look", "input": {}}, role="assistant")
        return body(
            path, question, call, turn({"type": "tool_result", "tool_use_id": "c", "content": content})
        )
    call = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "look", "arguments": "{}"}}]}
    return body(path, question, call, {"role": "tool", "tool_call_id": "c", "content": content})


def shown(host, path, fields):
    host.post(path, **fields)
    return host.script.shown(host.job)


def test_the_sdks_give_one_job_and_count_its_images(host):
    def turns(part):
        return [
            turn("First:", part(A), "and", part(B)),
            turn("Yes.", role="assistant"),
            turn(part(A), "Same?"),
        ]

    chat = host.openai.chat.completions.create(model="m", messages=turns(chat_part))
    response = host.openai.responses.create(model="m", input=turns(responses_part))
    message = host.anthropic.messages.create(model="m", messages=turns(messages_part), max_tokens=9)
    first, *others = host.script.jobs
    assert f"user\nFirst:{SHOWN}and{SHOWN}<|im_end|>" in host.script.shown(first)
    assert [image.pixels for image in first.images] == [A.tobytes(), B.tobytes(), A.tobytes()]
    assert [(job.prompt, job.images) for job in others] == [(first.prompt, first.images)] * 2
    counts = [
        host.post(COUNTERS[path], **body(path, *turns(part)))["input_tokens"] for path, part in PARTS.items()
    ]
    counts += [chat.usage.prompt_tokens, response.usage.input_tokens]
    counts.append(message.usage.input_tokens + message.usage.cache_read_input_tokens)
    assert counts == [len(first.prompt)] * 6


@dialects
def test_a_tools_result_shows_its_images(host, path):
    assert f"<tool_response>\nHere:{SHOWN}\n</tool_response>" in shown(
        host, path, with_result(path, "Here:", PARTS[path](A))
    )


@dialects
@pytest.mark.parametrize(
    "part",
    [
        *PARTS.values(),
        lambda image: {"type": "IMAGE_URL", "image_url": data_url(image)},
        lambda image: {"type": "image", "data": in_base64(image), "mimeType": "image/png"},
        lambda image: {"type": "image", "url": data_url(image)},
    ],
)
def test_any_dialects_part_does_in_the_others(host, path, part):
    assert SHOWN in shown(host, path, body(path, turn(part(A))))
    assert SHOWN in shown(host, path, with_result(path, part(A)))


@dialects
def test_low_detail_holds_in_any_dialect(host, path):
    assert SHOWN in shown(host, path, body(path, turn(responses_part(pattern(512, 512), "low"))))


def test_an_output_may_be_one_image_with_no_list_around_it(host):
    call = {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "c", "output": responses_part(A)}
    assert SHOWN in shown(host, RESPONSES, body(RESPONSES, turn("Look."), call, output))


def test_a_computers_screenshot(host):
    call = {"type": "computer_call", "call_id": "c", "action": {"type": "screenshot"}}
    screenshot = {"type": "computer_screenshot", "image_url": data_url(A)}
    output = {"type": "computer_call_output", "call_id": "c", "output": screenshot}
    assert SHOWN in shown(host, RESPONSES, body(RESPONSES, turn("Look."), call, output))


def test_a_stored_response_keeps_its_images(host):
    first = host.post(RESPONSES, input=[turn(responses_part(A))])
    assert SHOWN in shown(host, RESPONSES, {"input": "And?", "previous_response_id": first["id"]})


def faults(path):
    part, whole = PARTS[path], saved(A)
    by_id = {"type": "input_image", "file_id": "file-1"}
    by_id = {"type": "image", "source": {"type": "file", "file_id": "file-1"}} if path == MESSAGES else by_id
    return {
        "fetches nothing": part("https://pictures.invalid/cat.png"),
        "is given by a URL": part("file:///cat.png"),
        "opens no file": part("/pictures/cat.png"),
        "keeps no files": by_id,
        "is not valid base64": part("data:image/png;base64,!?"),
        "is empty": part("data:image/png;base64,"),
        "has no data": {"type": part(A)["type"]},
        "is not a PNG, JPEG, WebP or GIF": part(saved(A, "BMP")),
        "is damaged": part(whole[: len(whole) // 2]),
    }


@dialects
def test_an_unusable_image_is_refused_in_the_final_turn_and_a_note_elsewhere(host, path):
    for reason, bad in faults(path).items():
        error = host.refusal(path, **body(path, turn("Look.", PARTS[path](A), bad)))
        assert reason in error["message"] and error["code"] == "invalid_image"
        assert error["param"].endswith("[0].content[2]")
        assert ("Could not process image" in error["message"]) == (path == MESSAGES)
        earlier = body(path, turn(bad, PARTS[path](A)), turn("No.", role="assistant"), turn("Again."))
        for fields in (earlier, with_result(path, bad, PARTS[path](A))):
            prompt = shown(host, path, fields)
            assert reason in prompt.partition("[Left out: an image that ")[2]
            assert prompt.count(SHOWN) == 1
            assert host.post(COUNTERS[path], **fields)["input_tokens"] == len(host.job.prompt)


@dialects
def test_only_users_and_tools_show_images_and_other_media_is_refused(host, path):
    image = PARTS[path](A)
    fields = body(path, turn(image, role="system"), turn("Hi."), turn(image, role="assistant"), turn("Well?"))
    assert shown(host, path, fields).count("[Left out: an image") == 2 and not host.job.images
    assert "only text and images" in host.refusal(path, **body(path, turn({"type": "video"})))["message"]


def test_past_the_count_the_oldest_become_notes_several_at_a_time(host, path=MESSAGES):
    def history(count):
        images = [turn(PARTS[path](A if number < count - 1 else B)) for number in range(count)]
        return shown(host, path, body(path, *images))

    assert history(limits.IMAGES).count(SHOWN) == limits.IMAGES
    prompt = history(limits.IMAGES + 1)
    assert prompt.count(SHOWN) == limits.IMAGES - 15 and host.job.images[-1].pixels == B.tobytes()
    assert prompt.rindex("[Left out: an image that is among the oldest") < prompt.index(SHOWN)
    assert history(limits.IMAGES + 2).startswith(prompt[: prompt.rindex(SHOWN)])
    error = host.refusal(path, **body(path, turn(*[PARTS[path](A)] * (limits.IMAGES + 1))))
    assert error["param"].endswith(f"content[{limits.IMAGES}]") and "too many" in error["message"]


def test_the_limits_of_bytes_and_pixels_need_no_decoding(host, monkeypatch):
    monkeypatch.setattr(limits, "REQUEST_PIXELS", 2 * 256 * 256)
    prompt = shown(host, CHAT, body(CHAT, *(turn(chat_part(image)) for image in (B, A, A))))
    assert "oldest" in prompt and [image.pixels for image in host.job.images] == [A.tobytes()] * 2
    monkeypatch.setattr(pictures, "decoded", pytest.fail)
    fresh = [chat_part(pattern(256, 256, seed)) for seed in (5, 6, 7)]
    assert "131,072 pixels" in host.refusal(CHAT, **body(CHAT, turn(*fresh)))["message"]
    heavy = chat_part(saved(A) + bytes(limits.IMAGE_BYTES))
    assert "32 MiB" in host.refusal(CHAT, **body(CHAT, turn(fresh[0], heavy)))["message"]


def test_images_count_towards_the_context_and_truncation(pair):
    with hosting(SeeingScript(pair[0], context=256)) as host:
        for path, part in PARTS.items():
            for count in (3, 6):  # too long with the text around them, and too long alone
                error = host.refusal(path, **body(path, *[turn(part(A), "." * 20)] * count))
                assert error["code"] == "context_length_exceeded"
        turns = [turn(responses_part(image), "." * 20) for image in (A, A, A, A, B)]
        host.post(RESPONSES, input=turns, truncation="auto")
        assert len(host.job.images) < 3 and host.job.images[-1].pixels == B.tobytes()


def test_the_routes_that_describe_the_model(host):
    assert host.http.get("/props").json()["modalities"]["vision"]
    (card,) = host.http.get("/v1/models").json()["data"]
    assert "vision" in card["capabilities"] and card["architecture"]["input_modalities"] == ["text", "image"]
    prompt = host.post("/apply-template", messages=[turn(chat_part(A))])["prompt"]
    assert "<|vision_start|><|image_pad|><|vision_end|>" in prompt
    raw = {"prompt_string": "Look.", "multimodal_data": [data_url(A)]}
    assert "takes images in a chat" in host.refusal("/completion", prompt=raw)["message"]
