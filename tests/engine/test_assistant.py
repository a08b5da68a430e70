"""Gemma 4's assistant: its drafts against transformers', and replies that it cannot change."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from samebit.engine.core import Engine
from samebit.engine.files.model_file import ModelFile
from samebit.engine.files.synthetic import write_assistant
from samebit.engine.models.assistant import Assistant
from samebit.engine.models.model import Model
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Job, Sampling
from samebit.engine.verify.probes import complete
from samebit.kernels import ops
from samebit.kernels.devices import open_backend
from samebit.server.cli.drafts import possible_drafts
from tests.architectures import family_gguf
from tests.architectures.family_cases import CASES, adjusted
from tests.architectures.running import recorded
from tests.engine.test_oracle import errors, oracle
from tests.engine.wrapping import Intercepted
from tests.files.refusals import refused
from tests.files.rewriting import contents, floats, save
from tests.files.safetensors_models import seeded

SHAPE = "tiny-gemma4-e"  # whose own last layers store nothing


class Drafting:
    """An engine that keeps the logits of each draft."""

    def __init__(self, model, assistant, device, **options):
        settings = {
            "context": 256,
            "parallel": 1,
            "batch_tokens": 32,
            "draft_max": 2,
            "copy_max": 0,
        } | options
        chosen = EngineOptions(
            model=str(model), draft_model=str(assistant), draft="mtp", threads=1, **settings
        )
        self.logits = {}  # a GPU drafts as it starts
        self.engine = Engine.start(chosen, Intercepted(open_backend(device), self._note))

    def _note(self, backend, program):
        if any(isinstance(op, ops.Project) and op.shortlist for op in program):
            sample = program[-1]
            records = backend.fetch(sample.table.samples.take(backend.fetch(sample.table.counts)()[0, 0]))()
            rows = backend.fetch(sample.table.rows)()
            for record, row, logits in zip(records, rows, backend.fetch(sample.logits)(), strict=False):
                self.logits[record[0], row[1] + 1, record[3] - row[1] - 2] = (
                    logits.copy()
                )  # seed, position, depth

    def two_drafts(self, tokens):
        """The logits of the greedy drafts that follow the last of these tokens."""
        forcing = Sampling(logit_bias=((tokens[-1], 1e3),), seed=0)
        complete(self.engine, [Job(prompt=tokens[:-1], max_tokens=4, sampling=forcing)])
        return np.stack([self.logits[0, len(tokens) - 1, depth] for depth in (0, 1)])

    def close(self):
        self.engine.close()


@pytest.fixture(scope="module")
def assistant(tmp_path_factory):
    path = tmp_path_factory.mktemp("assistant") / "mtp-tiny.gguf"
    write_assistant(SHAPE, path)
    return path


def error_from_transformers(folder, device):
    """The worst draft's. See record_assistant.py."""
    record, case, tensors = recorded("gemma4-assistant"), CASES["gemma4"], {}
    for name, values in adjusted(case, seeded(record["shapes"].items(), 1)).items():
        tensors[f"nextn.{name}" if "projection" in name else family_gguf.gguf_name(name)] = values
    tensors["rope_freqs.weight"] = family_gguf.arrays("gemma4")["rope_freqs.weight"]
    own = case.keys | {"embedding_length": 64, "embedding_length_out": 96, "final_logit_softcapping": 0.0}
    keys = {f"gemma4-assistant.{key}": value for key, value in own.items()}
    keys["general.architecture"] = "gemma4-assistant"
    trunk = family_gguf.write(folder / "model.gguf", "gemma4")
    with closing(
        Drafting(trunk, family_gguf.write(folder / "mtp.gguf", "gemma4", tensors, keys), device)
    ) as drafting:
        return max(
            errors(drafting.two_drafts(record["tokens"][: draft["position"] + 1]), draft).mean()
            for draft in record["drafts"]
        )


def test_drafts_match_transformers(tmp_path, device):
    assert error_from_transformers(tmp_path, device) < 0.02


@pytest.mark.parametrize("field", ["window", "rope"])
def test_the_comparison_notices_a_row_that_is_one_position_out(tmp_path, monkeypatch, field):
    right = Assistant._reading_the_trunk
    monkeypatch.setattr(
        Assistant,
        "_reading_the_trunk",
        lambda self, own: replace(right(self, own), **{field: getattr(own, field)}),
    )
    assert error_from_transformers(tmp_path, "cpu") > 0.1


def test_drafts_match_the_oracle(shared, device):
    path, record, tokens = oracle(shared, "gemma4")
    first, second = [], []
    with closing(Drafting(path, shared / "models/oracle/mtp-gemma4-f16.gguf", device)) as drafting:
        # The window of 24 fills and then slides, and pages end at 64 and 128.
        for length in (1, 2, 23, 24, 25, 63, 64, 65, 87, 128):
            logits = drafting.two_drafts(tokens[: length + 1])[:, None]
            first.append(errors(logits[0], record["mtp"], [length - 1]).mean())
            if logits[0].argmax() == record["mtp"]["top_ids"][length - 1][0]:
                second.append(errors(logits[1], record["mtp"]["second"], [length - 1]).mean())
    print(f"assistant on {device}: mean logprob errors {np.mean(first):.5f} and {np.mean(second):.5f}")
    assert max(first) < 0.02 and max(second) < 0.02 and len(second) >= 8


def test_replies_and_drafts_are_the_same_alone_batched_or_after_accepted_drafts(generated, assistant, device):
    prompts = [list(range(start, start + length)) for start, length in ((0, 120), (200, 5), (300, 61))]
    jobs = [
        Job(prompt=prompt, max_tokens=14, sampling=Sampling(temperature=heat, seed=seed))
        for seed, (prompt, heat) in enumerate(zip(prompts, (0.0, 8.0, 12.0), strict=True))
    ]  # so hot that the shared noise often gets a draft accepted
    with closing(Drafting(generated(SHAPE), assistant, device, parallel=3, draft_max=3)) as drafting:
        engine = drafting.engine
        together, batched, drafting.logits = complete(engine, jobs), drafting.logits, {}
        engine.drafting = engine.drafting.fixed_at(0)
        plain = complete(engine, jobs)
        assert not drafting.logits and [each.tokens for each in together] == [each.tokens for each in plain]
        assert 0 < sum(each.accepted for each in together) < sum(each.drafted for each in together)

        engine.drafting = engine.drafting.fixed_at(3)
        for (seed, position, depth), logits in batched.items():
            if depth == 0:  # a new job, whose first round stands at that position
                job = jobs[seed]
                tokens = job.prompt + [token.id for token in plain[seed].tokens]
                complete(engine, [Job(prompt=tokens[:position], max_tokens=5, sampling=job.sampling)])
            assert np.array_equal(drafting.logits[seed, position, depth], logits)


def test_it_counts_as_an_mtp_head(generated, assistant):
    options = EngineOptions(model=str(generated(SHAPE)), draft_model=str(assistant), draft="mtp")
    assert possible_drafts(options) == options


def test_cluster_tables_are_ignored(generated, assistant, tmp_path):
    metadata, tensors = contents(assistant)
    tensors |= {
        name: floats(name, np.ones(8)) for name in ("masked_embd_centroids.weight", "masked_embd_ordering")
    }
    assert Model(
        ModelFile(generated(SHAPE)), ModelFile(save(tmp_path / "mtp.gguf", metadata, tensors))
    ).assistant


@pytest.mark.parametrize(
    ("shape", "keys", "message"),
    [
        ("tiny", {}, "not an assistant for tiny.gguf: it drafts for Gemma 4"),
        ("tiny-gemma4", {}, "reads a cache with heads of 64"),
        (SHAPE, {"embedding_length_out": 512}, "embedding_length_out = 512, not 256"),
        (SHAPE, {"attention.sliding_window": 512}, "a window of 512"),
        (SHAPE, {"block_count": 10**9}, "lacks the tensor blk.999999999"),
        (SHAPE, {"block_count": 3}, "has no place"),
        (SHAPE, {"logit_scale": 2.0}, "logit_scale"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(generated, assistant, tmp_path, shape, keys, message):
    metadata, tensors = contents(assistant)
    metadata |= {f"gemma4-assistant.{key}": value for key, value in keys.items()}
    with refused(message):
        Model(ModelFile(generated(shape)), ModelFile(save(tmp_path / "mtp.gguf", metadata, tensors)))


def test_given_as_the_model_it_says_what_it_is(assistant):
    with refused("give it as --model-draft"):
        Model(ModelFile(assistant))
