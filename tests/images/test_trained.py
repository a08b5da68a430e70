"""The trained SmolVLM, on pictures that are drawn here.

SAMEBIT_TEST_SMOLVLM_GGUF may name a folder with the two files that llama.cpp's converter makes of it.
"""

import os

import anthropic
import openai
import pytest

from tests.images.drawing import chat_part, messages_part, responses_part, saved, shape, word
from tests.serving.servers import serving

pytestmark = pytest.mark.slow

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
READ, NAME = "What word is written in the image?", "What shape is in the image?"
SMALL = "-c", 1024, "--parallel", 1, "--image-max-tokens", 64  # one tile


@pytest.fixture(scope="module", params=["imported", "converted"])
def server(request, device):
    model = SMOLVLM if request.param == "imported" else os.environ.get("SAMEBIT_TEST_SMOLVLM_GGUF")
    if not model:
        pytest.skip("SAMEBIT_TEST_SMOLVLM_GGUF names no folder")
    with serving(model, *SMALL, device=device) as server:
        yield server


def asking(part, question, kind="text"):
    return [{"role": "user", "content": [part, {"type": kind, "text": question}]}]


def chat(server, image, question, *later):
    messages = [*asking(chat_part(image), question), *later]
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
        reply = client.chat.completions.create(model="m", messages=messages, temperature=0, max_tokens=16)
    return reply.choices[0].message.content


def responses(server, image, question):
    turns = asking(responses_part(image, "low"), question, "input_text")
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
        return client.responses.create(
            model="m", input=turns, temperature=0, max_output_tokens=16
        ).output_text


def messages(server, image, question):
    turns = asking(messages_part(image), question)
    with anthropic.Anthropic(base_url=server.url, api_key="none") as client:
        reply = client.messages.create(
            model="m", messages=turns, max_tokens=16, extra_body={"temperature": 0}
        )
    return reply.content[0].text


def on_its_side(image):
    """As a phone stores a photo, with the turn that makes it upright."""
    (exif := image.getexif())[0x0112] = 6
    return saved(image.convert("RGB").rotate(90), "JPEG", exif=exif)


@pytest.mark.parametrize(
    ("picture", "question", "answer"),
    [
        (lambda: word("HELLO", ground=(0, 0, 0, 0)), READ, "hello"),
        (lambda: on_its_side(word("TIGER")), READ, "tiger"),
        (lambda: saved(shape("circle", "red"), "WEBP"), NAME, "circle"),
        (lambda: saved(shape("triangle", "blue"), "GIF"), NAME, "triangle"),
    ],
    ids=["transparent PNG", "turned JPEG", "WebP", "GIF"],
)
def test_it_reads_words_and_names_shapes_alike_in_every_dialect(server, picture, question, answer):
    first, *others = (dialect(server, picture(), question) for dialect in (chat, responses, messages))
    print(repr(first))
    assert answer in first.lower() and others == [first, first]


def test_a_later_turn_still_sees_the_image(server):
    later = {"role": "assistant", "content": "A circle."}, {"role": "user", "content": "What color is it?"}
    assert "red" in chat(server, saved(shape("circle", "red"), "WEBP"), NAME, *later).lower()
