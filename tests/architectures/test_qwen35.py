"""Seeded Qwen3.5 models and their MTP heads, against what transformers computed. See record.py."""

import json
from contextlib import closing

import numpy as np
import pytest

from samebit.engine.core import Engine
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Job, Sampling
from samebit.engine.verify.probes import all_logits, complete
from samebit.kernels.devices import open_backend
from samebit.kernels.ops import Experts, Gather
from tests.architectures.qwen35_gguf import arrays, merged, write
from tests.architectures.running import mean_error, outcome, recorded, started
from tests.engine.wrapping import Intercepted
from tests.files.qwen35_safetensors import CONFIGS

LIMIT = 0.02


def trunk_error(path, name, device):
    record = recorded(name)
    return mean_error(outcome(path, device, record["tokens"]).prompt_logprobs, record["logprobs"])


NEAR_TIE = 5e-4


def routing_margin(backend, op):
    """How far the first row's last chosen expert leads the next."""
    merits = backend.fetch(op.scores.take(1).whole_rows)()[0, : op.scores.width]
    if op.gating == "sigmoid":
        merits = 1 / (1 + np.exp(-merits)) + (op.selection_bias.values if op.selection_bias else 0)
    return -np.diff(np.sort(merits)[::-1])[op.used - 1]


def head_errors(path, name, device, **files):
    """The mean error of the first draft's logprobs, and of the second's, made from the head's state.

    A case is left out if two of the head's experts tie so nearly that rounding to f16 may swap them.
    """
    record, logits, margins, errors = recorded(name), [], [], []

    def note_draft(backend, program):
        if len(program) > 1 and not any(isinstance(op, Gather) for op in program):
            logits.append(backend.fetch(program[-1].logits.take(1))()[0].astype(np.float64))
            margins.extend(routing_margin(backend, op) for op in program if isinstance(op, Experts))

    options = EngineOptions(
        model=str(path), draft="mtp", draft_max=2, context=256, parallel=1, batch_tokens=32, **files
    )
    with closing(Engine.start(options, Intercepted(open_backend(device, 1), note_draft))) as engine:
        for case in record["drafts"]:
            *prompt, forced = record["tokens"][: case["position"] + 1]
            logits.clear()
            margins.clear()
            complete(
                engine, [Job(prompt=prompt, max_tokens=4, sampling=Sampling(logit_bias=((forced, 1e3),)))]
            )
            if min(margins[:2], default=1) < NEAR_TIE:
                continue
            logprobs = [row - np.logaddexp.reduce(row) for row in logits[:2]]
            errors.append(
                np.abs(np.take_along_axis(np.array(logprobs), np.array(case["ids"]), 1) - case["logprobs"])
            )
    assert len(errors) >= len(record["drafts"]) - 1
    return np.mean(errors, axis=(0, 2))


def swapped(tensors, one, other):
    pairs = {name: name.replace(one, other) for name in tensors if one in name}
    assert pairs
    return tensors | {a: tensors[b] for a, b in [*pairs.items(), *map(reversed, pairs.items())]}


@pytest.mark.parametrize("layout", [dict, merged])
@pytest.mark.parametrize("name", CONFIGS)
def test_logprobs_match(name, layout, tmp_path, device):
    assert trunk_error(write(tmp_path / "model.gguf", name, layout(arrays(name))), name, device) < LIMIT


@pytest.mark.parametrize("name", CONFIGS)
def test_the_mtp_head_matches(name, tmp_path, device):
    assert head_errors(write(tmp_path / "model.gguf", name, arrays(name)), name, device).max() < LIMIT


@pytest.mark.parametrize("pair", [("ssm_alpha", "ssm_beta"), ("blk.1.attn_k.", "blk.1.attn_v.")])
def test_the_comparison_notices_a_swap(pair, tmp_path, device):
    path = write(tmp_path / "model.gguf", "qwen35", swapped(arrays("qwen35"), *pair))
    assert trunk_error(path, "qwen35", device) > 5 * LIMIT


def test_the_comparison_notices_a_swap_in_the_head(tmp_path, device):
    path = write(tmp_path / "model.gguf", "qwen35", swapped(arrays("qwen35"), "enorm", "hnorm"))
    assert head_errors(path, "qwen35", device).min() > 5 * LIMIT


def test_a_merged_file_from_llama_cpps_converter(shared, device):
    record = json.loads((shared / "models/oracle/qwen35-merged.json").read_text())
    with started(shared / "models/oracle/qwen35-merged-f16.gguf", device) as engine:
        logits = all_logits(engine, record["prompt"] + record["greedy"]).astype(np.float64)
    logprobs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    ours = np.take_along_axis(logprobs, np.array(record["top_ids"]), 1)
    assert mean_error(ours, record["top_logprobs"]) < LIMIT
