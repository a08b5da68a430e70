"""The MTP heads of Qwen3-Next and Flash-Next. See record_next_heads.py."""

from contextlib import closing

import numpy as np
import pytest

from samebit.engine.core import Engine
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Job, Sampling
from samebit.engine.verify.probes import complete
from samebit.kernels.devices import open_backend
from samebit.kernels.ops import Gather
from tests.architectures.family_cases import CASES, adjusted
from tests.architectures.family_gguf import arrays, converted, write
from tests.architectures.running import recorded
from tests.architectures.test_qwen35 import head_errors
from tests.engine.test_oracle import SMALL, errors, oracle
from tests.engine.wrapping import Intercepted
from tests.files.rewriting import contents, save, split_off_mtp
from tests.files.safetensors_models import seeded

LIMIT = 0.005
PLACES = {
    "blk.0.": "blk.2.",
    "output_hc": "blk.2.nextn.hc_head",
    "output_norm": "blk.2.nextn.shared_head_norm",
}


def with_head(path, name, reversed_tensor=None):
    case, record, tensors = CASES[name], recorded(f"{name}-head"), arrays(name)
    for key, values in adjusted(case, seeded(record["shapes"].items(), 1)).items():
        for own, tensor in converted(case, key, values).items():
            tensors |= {new + own[len(old) :]: tensor for old, new in PLACES.items() if own.startswith(old)}
    for key, values in seeded(record["own_shapes"].items(), 2).items():
        tensors[f"blk.2.nextn.{key}.weight"] = values
    if reversed_tensor:
        tensors[reversed_tensor] = tensors[reversed_tensor][::-1]
    return write(path, name, tensors, {".block_count": 3, ".nextn_predict_layers": 1})


@pytest.mark.parametrize("name", ["qwen3next", "qwen4exp"])
def test_a_head_matches_transformers_layers_in_the_models_file_or_its_own(name, tmp_path, device):
    whole, folder = with_head(tmp_path / "model.gguf", name), tmp_path / "apart"
    folder.mkdir()
    model, head = split_off_mtp(whole, folder)
    within = head_errors(whole, f"{name}-head", device)
    print(f"{name}'s head on {device}: mean logprob errors {within}")
    assert within.max() < LIMIT
    assert (head_errors(model, f"{name}-head", device, draft_model=str(head)) == within).all()


@pytest.mark.parametrize("tensor", ["nextn.hnorm", "nextn.hc_head_up", "attn_v"])
def test_a_mistake_in_flash_nexts_head_is_noticed(tensor, tmp_path, device):
    path = with_head(tmp_path / "model.gguf", "qwen4exp", f"blk.2.{tensor}.weight")
    assert head_errors(path, "qwen4exp-head", device).min() > 2 * LIMIT


@pytest.mark.parametrize("place", ["within", "apart"])
def test_flash_nexts_mtp_head_matches_its_oracle(shared, device, tmp_path, place):
    path, record, tokens = oracle(shared, "qwen4exp")
    head, drafts, found = path.replace("qwen4exp-f16", "mtp-qwen4exp-f16"), [], []
    if place == "within":
        (metadata, tensors), (head_metadata, head_tensors) = contents(path), contents(head)
        path, head = (
            str(save(tmp_path / "model.gguf", metadata | head_metadata, tensors | head_tensors)),
            None,
        )

    def note_draft(backend, program):
        if len(program) > 1 and not any(isinstance(op, Gather) for op in program):
            row = backend.fetch(program[-1].table.rows.take(1))()[0]
            if row[0] >= 0:  # the first draft, which follows a committed token
                drafts.append((int(row[1]), backend.fetch(program[-1].logits.take(1))()[0].copy()))

    options = EngineOptions(model=path, draft_model=head, draft="mtp", draft_max=2, **SMALL)
    with closing(Engine.start(options, Intercepted(open_backend(device), note_draft))) as engine:
        for length in (1, 2, 5, 33, len(record["mtp"]["top_ids"])):
            drafts.clear()
            forced = Sampling(logit_bias=((tokens[length], 1e3),))
            complete(engine, [Job(prompt=tokens[:length], max_tokens=3, sampling=forced)])
            assert drafts[0][0] == length
            found.append(errors(drafts[0][1][None], record["mtp"], [length - 1]).mean())
    print(f"qwen4exp's MTP head on {device}: mean logprob error at most {np.max(found):.5f}")
    assert np.max(found) < 0.03
