"""DFlash and DFlash2 against their authors' recorded drafts, and against their equations."""

import json
from contextlib import closing
from itertools import pairwise

import numpy as np
import pytest
from msgspec.structs import replace

from samebit.engine.core import Engine
from samebit.engine.files.locate import locate_model
from samebit.engine.files.model_file import ModelFile
from samebit.engine.models.model import Model
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import ConstraintSpec, Job, Sampling
from samebit.engine.startup.opening import open_model
from samebit.engine.verify.probes import complete
from samebit.kernels import ops
from samebit.kernels.devices import open_backend
from samebit.kernels.errors import SamebitError
from samebit.kernels.reference.backend import ReferenceBackend
from samebit.kernels.reference.sampling import gumbel
from tests.engine.test_oracle import errors, log_softmax, oracle
from tests.engine.wrapping import Intercepted
from tests.files import dflash
from tests.files.rewriting import floats, save

NEAR_TIE = 0.05


class Drafting:
    """An engine that always drafts whole blocks, and keeps the logits of each."""

    def __init__(self, target, drafter, device, **options):
        settings = {"context": 256, "parallel": 1, "batch_tokens": 32, "checkpoints": 4, "copy_max": 0}
        settings |= {"draft_max": ModelFile(drafter).metadata["dflash.block_size"] - 1} | options
        chosen = EngineOptions(model=str(target), draft_model=str(drafter), draft="dflash", **settings)
        backend, self.logits = ReferenceBackend() if device == "reference" else open_backend(device), []
        self.engine = Engine.start(chosen, Intercepted(backend, self._note))

    def _note(self, backend, program):
        if any(isinstance(op, ops.Project) and op.shortlist for op in program):
            self.logits.append(backend.fetch(program[-1].logits)().copy())

    def block(self, tokens, sampling=Sampling()):  # noqa: B008
        """The drafts that follow the last of these tokens, and their logits."""
        forcing, self.logits = replace(sampling, logit_bias=((tokens[-1], 1000.0),)), []
        job = Job(
            prompt=tokens[:-1], max_tokens=self.engine.ready.draft_max + 2, sampling=forcing, record=True
        )
        drafts = next(span.drafted for span in complete(self.engine, [job])[0].spans if span.drafted)
        return drafts, self.logits[0][: len(drafts)]

    def close(self):
        self.engine.close()


@pytest.mark.parametrize("name", ["dflash", "dflash2"])
def test_drafts_match_the_authors(shared, device, name):
    target, dense, tokens = oracle(shared, "dense")
    record = json.loads((shared / f"models/oracle/{name}.json").read_text())
    with closing(Drafting(target, shared / "models/oracle" / record["model"], device)) as drafting:
        differences = []
        for block in record["blocks"]:
            drafts, logits = drafting.block(tokens[: block["anchor"] + 1])
            differences.append(errors(logits, block).mean())
            clear = next((j for j, margin in enumerate(block["margins"]) if margin < NEAR_TIE), len(drafts))
            assert drafts[:clear] == block["drafts"][:clear]
        print(f"{name} on {device}: mean logprob error {np.mean(differences):.5f}")
        assert max(differences) < 0.02

        job = Job(prompt=dense["prompt"], max_tokens=len(dense["greedy"]) + 16, record=True)
        (output,) = complete(drafting.engine, [job])
    rounds = [[span.start, span.end - span.start - 1] for span in output.spans if span.drafted]
    assert rounds[: len(record["rounds"]) - 1] == record["rounds"][:-1]  # the last is cut by the record's end


def residuals(target, tokens):
    """The input of each of the target's layers, in float64."""
    backend, inputs = ReferenceBackend(), {}
    options = EngineOptions(model=str(target), draft="none", context=256, parallel=1, checkpoints=0)
    with closing(Engine.start(options, backend)) as engine:
        complete(engine, [Job(prompt=tokens, max_tokens=1)])  # which leaves its table on the device
        buffers, model = engine.launcher.buffers, engine.loaded.model
        run = buffers.pass_for(buffers.step_key(len(tokens), 1))
        x = run.buffer("x", model.config.width)
        backend.compile([[ops.Embed(run.table, buffers.sampled, model.embedding, x)]])[0].run()
        for layer in range(3):
            inputs[layer] = backend.fetch(x.take(len(tokens)))().astype(np.float64)
            backend.compile([[op for part in model.layer(run, layer).values() for op in part]])[0].run()
    return inputs


def by_the_equations(target, drafter, tokens, sampling, drafts):
    """The block's logits, and by how much each of these drafts falls short of the best choice."""
    file, base = ModelFile(drafter), ModelFile(target).tensors
    w = {name.removesuffix(".weight"): tensor.values() for name, tensor in file.tensors.items()}
    anchor, size, second = len(tokens) - 1, file.metadata["dflash.block_size"], "selector_hidden" in w

    def rms(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w[name]

    def heads(x, name, first):
        x = rms((x @ w[name].T).reshape(len(x), -1, dflash.DIM), f"{name}_norm")
        angles = (first + np.arange(len(x)))[:, None, None] * 1e4 ** -np.linspace(
            0, 1, dflash.DIM // 2, False
        )
        turned = (x[..., : dflash.DIM // 2] + 1j * x[..., dflash.DIM // 2 :]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], -1)

    def attention(block, u):
        both, group = np.vstack([g, u]), dflash.HEADS // dflash.KV_HEADS
        k = heads(both, f"{block}.attn_k", 0).repeat(group, 1)
        v = (both @ w[f"{block}.attn_v"].T).reshape(len(both), -1, dflash.DIM).repeat(group, 1)
        scores = np.einsum("qhd,khd->hqk", heads(u, f"{block}.attn_q", anchor), k) / dflash.DIM**0.5
        if block == "blk.0":
            back = np.arange(anchor, len(both))[:, None] - np.arange(len(both))
            scores[:, (back >= dflash.WINDOW) | ((back < 0) & (not second))] = -np.inf
        mixed = np.einsum("hqk,khd->qhd", np.exp(log_softmax(scores)), v)
        return mixed.reshape(size, -1) @ w[f"{block}.attn_output"].T

    def swiglu(block, u):
        gate = u @ w[f"{block}.ffn_gate"].T
        return (gate / (1 + np.exp(-gate)) * (u @ w[f"{block}.ffn_up"].T)) @ w[f"{block}.ffn_down"].T

    def wrap(branch, block, name, u):
        if not second:
            return branch(block, u)
        deltas = (u @ w[f"{name}_conv_proj"].T).reshape(size, 2, dflash.TAPS, -1).repeat(dflash.GROUP, -1)
        taps = deltas + w[f"{name}_conv_base"]

        def conv(side, z):
            return taps[:, side, 0] * z + taps[:, side, 1] * np.vstack([0 * z[0], z[:-1]])

        return conv(1, branch(block, conv(0, u)))

    inputs = residuals(target, tokens[:-1])
    g = rms(np.hstack([inputs[2], inputs[1]]) @ w["fc"].T, "enc.output_norm")
    embedding = base["token_embd.weight"].values()
    x = embedding[[tokens[-1], *[len(embedding) - 1] * (size - 1)]].astype(np.float64)
    for block in ("blk.0", "blk.1"):
        x += wrap(attention, block, f"{block}.attn", rms(x, f"{block}.attn_norm"))
        x += wrap(swiglu, block, f"{block}.ffn", rms(x, f"{block}.ffn_norm"))
    hidden = rms(x, "output_norm")[1:]
    logits, shortfalls = hidden @ base.get("output.weight", base["token_embd.weight"]).values().T, []
    for j, (previous, draft) in enumerate(pairwise([tokens[-1], *drafts])):
        scores = logits[j] + sampling.temperature * gumbel(
            sampling.seed, anchor + 1 + j, np.arange(len(embedding))
        )
        ranked = np.argsort(-logits[j]).tolist()
        if second:
            context = w["selector_predecessor"][previous] * (w["selector_hidden"] @ hidden[j])
            scores += w["selector_successor"] @ context
            assert draft in ranked[:18]  # rounding may reorder the last of the 16 candidates
        shortfalls.append(scores[ranked[: 14 if second else None]].max() - scores[draft])
    return logits, shortfalls


@pytest.mark.parametrize("second", [False, True], ids=["dflash", "dflash2"])
def test_drafts_follow_the_equations(generated, tmp_path, second):
    """On the reference, to which the kernels' checks tie every backend."""
    target = generated("tiny")
    drafter = dflash.write_dflash(tmp_path / "dflash.gguf", target, second, quantized=False)
    tokens = np.random.default_rng(0).integers(1000, size=61).tolist()  # the block crosses a page
    with closing(Drafting(target, drafter, "reference")) as drafting:
        for sampling in (Sampling(), Sampling(temperature=2.0, seed=5)):
            drafts, logits = drafting.block(tokens, sampling)
            wanted_logits, shortfalls = by_the_equations(target, drafter, tokens, sampling, drafts)
            assert np.linalg.norm(logits - wanted_logits) < 0.02 * np.linalg.norm(wanted_logits)
            assert max(shortfalls) < NEAR_TIE


@pytest.mark.parametrize("second", [False, True], ids=["dflash", "dflash2"])
def test_drafts_are_the_same_batched_cached_or_cut_short(generated, device, tmp_path, second):
    target = generated("tiny")
    drafter = dflash.write_dflash(tmp_path / "dflash.gguf", target, second)
    prompts = [
        list(range(start, start + length)) for start, length in ((0, 70), (100, 5), (200, 130), (9, 40))
    ]
    jobs = [Job(prompt=prompt, max_tokens=6, record=True) for prompt in prompts]

    def first_drafts(outputs):
        return [next(span.drafted for span in output.spans if span.drafted)[:2] for output in outputs]

    with closing(Drafting(target, drafter, device)) as drafting:
        alone = first_drafts([complete(drafting.engine, [job])[0] for job in jobs])
    # Four blocks need two passes of this size.
    with closing(
        Drafting(target, drafter, device, parallel=4, batch_tokens=24, checkpoints=16, draft_max=2)
    ) as many:
        assert first_drafts(complete(many.engine, jobs)) == alone
        cached = complete(many.engine, jobs)
        assert first_drafts(cached) == alone and cached[2].cached > 100


def test_a_reply_under_a_grammar_runs_to_the_end_of_the_context(generated, device, tmp_path):
    target = generated("tiny")
    drafter = dflash.write_dflash(tmp_path / "dflash.gguf", target, second=True)
    job = Job(prompt=list(range(50)), max_tokens=99, constraint=ConstraintSpec(grammar="start: /[a-c]{200}/"))
    with closing(Drafting(target, drafter, device, context=64, cache_tokens=64)) as drafting:
        (drafted,) = complete(drafting.engine, [job])
        drafting.engine.drafting = drafting.engine.drafting.fixed_at(0)
        (plain,) = complete(drafting.engine, [job])
    assert drafted.tokens == plain.tokens and len(plain.tokens) == 14 and drafted.drafted > plain.drafted == 0


@pytest.mark.parametrize(
    ("settings", "tensor", "message"),
    [
        ({}, "markov_w1.weight", "DSpark"),
        ({}, "d2t", "reduced vocabulary"),
        ({}, "blk.0.attn_sinks.weight", "attn_sinks"),
        ({}, "blk.1.post_attention_norm.weight", "post_attention_norm"),
        ({"lilicorr.hidden_size": 64}, None, "LiLiCorr"),
        ({"dflash.hidden_activation": "gelu"}, None, "hidden_activation"),
        ({"dflash.attention.scale": 1.0}, None, "attention.scale"),
        ({"dflash.block_size": 64}, None, "block_size = 64"),
        ({"dflash.selector_top_k": 32}, None, "selector_top_k = 32"),
        ({"dflash.conv_group_size": 7}, None, "conv_group_size = 7"),
        ({"dflash.embedding_length": 64}, None, "not a drafter for .* width = 64"),
        ({"dflash.target_layers": [1, 99]}, None, "not a drafter for .* layers"),
        ({"dflash.target_layers": "1"}, None, "target_layers"),
        ({"tokenizer.ggml.mask_token_id": 10**6}, None, "mask token"),
    ],
)
def test_what_cannot_run_is_refused_by_name(generated, tmp_path, settings, tensor, message):
    metadata, tensors = dflash.dflash_contents(generated("tiny"), second=True)
    extra = {tensor: floats(tensor, np.ones(4))} if tensor else {}
    path = save(tmp_path / "dflash.gguf", metadata | settings, tensors | extra)
    with pytest.raises(SamebitError, match=message):
        open_model(EngineOptions(model=str(generated("tiny")), draft_model=str(path)))


def test_mix_ups_are_explained(generated, tmp_path):
    drafter = dflash.write_dflash(tmp_path / "Some-DFlash2-Q8_0.gguf", generated("tiny"), second=True)
    assert locate_model(str(tmp_path), head=True) == drafter
    with pytest.raises(SamebitError, match="give it as --model-draft"):
        Model(ModelFile(drafter))
    with pytest.raises(SamebitError, match="has no DFlash drafter"):
        Engine.start(EngineOptions(model=str(generated("tiny")), draft="dflash", device="cpu"))
