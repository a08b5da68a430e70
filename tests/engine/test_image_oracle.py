"""From pixels to logprobs, against transformers."""

import hashlib
import json
from contextlib import closing

import numpy as np
from msgspec.structs import replace
from PIL import Image

from samebit.engine.core import Engine
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Job
from samebit.engine.verify.probes import complete
from samebit.kernels.devices import open_backend
from samebit.kernels.ops import Gather, PairWithPrevious
from tests.engine.pictures import ids, image_of
from tests.engine.test_oracle import errors
from tests.engine.wrapping import Intercepted

LIMIT = 0.02


def oracle(shared, name, **options):
    folder = shared / "models/oracle"
    record = json.loads((folder / f"{name}.json").read_text())
    files = {"model": str(folder / record["model"]), "mmproj": str(folder / record["mmproj"])}
    return EngineOptions(**files, context=704, parallel=1, **options), record


def job_for(shared, record, case, side):
    """Each image is the next run of the prompt's commonest token."""
    prompt, images = case["prompt"], []
    placeholder = max(prompt, key=prompt.count)
    parts = [
        part for turn in case["messages"] if isinstance(turn["content"], list) for part in turn["content"]
    ]
    for name in (part["image_url"]["url"] for part in parts if "image_url" in part):
        facts = record["images"][name]
        with Image.open(shared / "models/oracle" / name) as picture:
            pixels = np.asarray(picture.convert("RGB").resize(facts["resized"], Image.Resampling.BICUBIC))
        assert hashlib.sha256(pixels.tobytes()).hexdigest() == facts["resized_rgb_sha256"]
        start = prompt.index(placeholder, images[-1].end if images else 0)
        images.append(replace(image_of(pixels, side), start=start))
    return Job(prompt=prompt, images=tuple(images), max_tokens=len(case["greedy"]), top_logprobs=20)


def reply_error(output, case):
    assert ids(output) == case["greedy"]
    rows = zip(output.tokens, case["top_ids"], strict=True)
    logprobs = [[dict(token.top)[each] for each in top] for token, top in rows]
    return np.abs(np.array(logprobs) - case["top_logprobs"]).mean()


def test_qwen_and_its_mtp_head_match(shared, device):
    options, record = oracle(
        shared, "vision", draft="mtp", draft_max=2, copy_max=0, batch_tokens=48, image_tokens=96
    )
    drafts = {}

    def note_draft(backend, program):
        kinds, sample = set(map(type, program)), program[-1]
        if PairWithPrevious in kinds and Gather not in kinds:
            token, position = backend.fetch(sample.table.rows.take(1))()[0, :2]
            if token >= 0:  # the first draft, which follows a committed token
                drafts[position] = backend.fetch(sample.logits.take(1))()[0].copy()

    with closing(Engine.start(options, Intercepted(open_backend(device), note_draft))) as engine:
        for case in record["cases"]:
            drafts.clear()
            (output,) = complete(engine, [job_for(shared, record, case, 32)])
            rows = np.array(list(drafts)) - len(case["prompt"])
            head = errors(np.stack(list(drafts.values())), case["mtp"], rows).mean()
            print(f"{case['name']} on {device}: {reply_error(output, case):.5f}, and the head {head:.5f}")
            assert reply_error(output, case) < LIMIT and head < LIMIT and len(drafts) > 4


def test_gemma_4_matches_though_its_images_outgrow_a_step(shared, device):
    options, record = oracle(shared, "vision-gemma4", device=device, draft="none", batch_tokens=32)
    with closing(Engine.start(options)) as engine:
        for case in record["cases"]:
            (output,) = complete(engine, [job_for(shared, record, case, 48)])
            print(f"{case['name']} on {device}: {reply_error(output, case):.5f}")
            assert reply_error(output, case) < LIMIT
