"""Drafts from the 2-bit copy of the output matrix, against those from the matrix itself."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from samebit.engine.core import Engine
from samebit.engine.files.model_file import ModelFile
from samebit.engine.files.synthetic import write_assistant
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Job, Sampling
from samebit.engine.startup.programs import programs_for
from samebit.engine.text.tokenizer import Tokenizer
from samebit.engine.verify.probes import complete
from samebit.kernels import ops
from samebit.kernels.checks.drafts import draft_program
from samebit.kernels.checks.rig import Operands
from samebit.kernels.devices import open_backend
from samebit.kernels.gpu import shortlist
from samebit.kernels.gpu.launch import scratch_sizes
from samebit.kernels.gpu.lowering import lower
from samebit.kernels.gpu.plan import REFINING_RATIO
from samebit.kernels.gpu.targets import TARGETS
from samebit.kernels.memory import Matrix, TensorType
from tests.engine.wrapping import Intercepted
from tests.files.dflash import write_dflash
from tests.gpu.drafting import Head
from tests.gpu.host.driver import host_gpu

STRIX_HALO = TARGETS["gfx1151"]
GREEDY = {"temperature": 0.0}
SETTINGS = [
    GREEDY,
    {"temperature": 1e-6},
    {"temperature": 0.7, "top_k": 20, "top_p": 0.8},
    {"temperature": 1.0},
    {"temperature": 3.0},  # the winner comes from far down
    {"temperature": 3.0, "top_k": 3},
    {"temperature": 3.0, "top_p": 0.001},
    {"temperature": 3.0, "min_p": 0.8},
    {"temperature": 1.0, "forced": 77},
]


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(shortlist, "LEAST_ROWS", 0)


def entries(kind=TensorType.Q6_K, vocabulary=248_320, rows=1, change=lambda program: program):
    program = change(draft_program(Matrix("output", kind, vocabulary, 5120, read=None), rows))
    return [launch.kernel.entry for launch in lower(STRIX_HALO, program, {}).launches]


@pytest.mark.parametrize("rows", [1, 24, 256])
@pytest.mark.parametrize(
    "kind", [TensorType.Q3_K, TensorType.Q6_K, TensorType.BF16], ids=lambda kind: kind.name
)
def test_a_draft_ends_in_four_launches(kind, rows):
    assert entries(kind, rows=rows) == ["round_hidden", "estimate_logits", "rescore_best", "choose_draft"]


def test_the_whole_matrix_is_read_where_a_copy_would_not_pay_or_the_logits_matter():
    assert "estimate_logits" not in entries(TensorType.Q2_K)
    assert "estimate_logits" not in entries(vocabulary=4096)
    assert "estimate_logits" not in entries(change=lambda ops: [replace(ops[0], shortlist=False), ops[1]])
    assert "estimate_logits" not in entries(change=lambda ops: ops[:1])


def test_all_programs_share_one_copy_and_it_is_measured():
    matrix = Matrix("output", TensorType.Q6_K, 248_320, 5120, read=None)
    lowerings = [lower(STRIX_HALO, draft_program(matrix, rows), {}) for rows in (1, 4)]
    assert 2 < 8 * sum(scratch_sizes(lowerings).values()) / (matrix.rows * matrix.columns) < 2.1


def check_against_the_matrix(backend, kind, vocabulary, columns, settings, normed=False):
    operands = Operands(seed=1, scaled=normed)
    matrix, norm = operands.matrix(kind, vocabulary, columns), operands.norm(columns, 2.0) if normed else None
    head = Head(backend, matrix, len(settings), norm)
    assert head.plan.calls[-1].kernel == "choose_draft"
    x = 3 * operands.rng.standard_normal((len(settings), columns), np.float32)
    results, expected = head.drafts(x, settings), head.chosen_from(head.exact_logits(x), settings)
    assert np.sum(results["token"] != expected["token"]) <= len(settings) // 32  # an estimate can be far out
    assert results["finite"].all()
    return results, expected


@pytest.mark.slow
def test_every_setting_gives_the_token_of_the_whole_matrix(gpu, small):
    check_against_the_matrix(gpu, TensorType.Q6_K, 9001, 512, SETTINGS * 4)  # more rows than one wave takes


def check_loud_columns(backend, rows):
    """Some columns of x are very large and cancel out, which two bits cannot follow."""
    rng, columns = np.random.default_rng(2), 128
    weights, x = (rng.standard_normal((count, columns), np.float32) for count in (4000, rows))
    weights[:, 60:70] = weights[:, 40:50] + weights[:, 110:120]
    x[:, 40:50] += 20
    x[:, 110:120] += 20
    x[:, 60:70] -= 20
    data = weights.view(np.uint8)
    head = Head(
        backend, Matrix("output", TensorType.F32, 4000, columns, lambda at, n: data[at : at + n]), rows
    )
    best = head.exact_logits(x).argmax(1)
    assert np.mean(head.drafts(x, [GREEDY] * rows)["token"] == best) < 0.7
    for _ in range(REFINING_RATIO - 1):
        head.drafts(x[:1], [GREEDY])
    assert np.array_equal(head.drafts(x, [GREEDY] * rows)["token"], best)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [8, 24])
def test_loud_columns_are_found_and_kept_wide(gpu, small, rows):
    check_loud_columns(gpu, rows)


@pytest.mark.slow
def test_nvidias_code_does_the_same(small):
    with host_gpu() as backend:
        check_against_the_matrix(backend, TensorType.Q6_K, 3001, 512, SETTINGS, normed=True)
        check_loud_columns(backend, 16)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "columns"),
    [(TensorType.Q4_K, 2304), (TensorType.IQ3_S, 256), (TensorType.NVFP4, 320), (TensorType.BF16, 96)],
)
def test_other_types_and_widths_with_a_norm_and_a_scale(gpu, small, kind, columns):
    check_against_the_matrix(gpu, kind, 2001, columns, [GREEDY] * 3, normed=True)


@pytest.mark.slow
def test_the_list_of_the_best_has_exact_differences(gpu, small):
    """DFlash2's selector reads it."""
    settings = [{"temperature": temperature, "top_logprobs": 8} for temperature in (0.0, 0.1)]
    results, expected = check_against_the_matrix(gpu, TensorType.Q6_K, 9001, 512, settings)
    assert np.array_equal(results["top_tokens"][:, :8], expected["top_tokens"][:, :8])
    ours, theirs = (np.diff(each["top_logprobs"][:, :8]) for each in (results, expected))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.slow
def test_a_row_that_is_not_finite_gives_a_valid_token_and_harms_no_other(gpu, small):
    operands = Operands()
    head = Head(gpu, operands.matrix(TensorType.Q6_K, 9001, 512), 6)
    x, settings = operands.rng.standard_normal((6, 512), np.float32), [GREEDY, {"temperature": 1.0}] * 3
    sound = head.drafts(x, settings)["token"]
    x[:4, 5] = np.nan, np.nan, np.inf, -np.inf
    results = head.drafts(x, settings)
    assert results["finite"].tolist() == [0, 0, 0, 0, 1, 1]
    assert results["token"].tolist() == [0, 0, 0, 0, *sound[4:]]


@pytest.fixture(params=["mtp", "assistant", "dflash", "dflash2"])
def drafting_options(request, generated, tmp_path):
    name, drafter = request.param, tmp_path / "drafter.gguf"
    model = generated("tiny-gemma4-e") if name == "assistant" else generated("tiny", draftable=True)
    if name == "assistant":
        write_assistant("tiny-gemma4-e", drafter)
    elif name != "mtp":
        write_dflash(drafter, model, second=name == "dflash2")
    chosen = {
        "draft": "dflash" if "dflash" in name else "mtp",
        "draft_model": str(drafter) if name != "mtp" else None,
    }
    return EngineOptions(
        model=str(model), context=256, parallel=2, batch_tokens=16, draft_max=3, copy_max=0, **chosen
    )


def test_every_drafter_uses_the_copy(drafting_options, small):
    programs = programs_for(drafting_options, "rocm")
    drafts = [each for each in programs if any(getattr(op, "shortlist", False) for op in each)]
    assert {lower(STRIX_HALO, each, {}).launches[-1].kernel.entry for each in drafts} == {"choose_draft"}


def test_an_engine_gives_the_same_reply_and_nearly_the_same_drafts(drafting_options, device, monkeypatch):
    if device not in ("rocm", "cuda"):
        pytest.skip("needs --device rocm or cuda")
    samplings = Sampling(), Sampling(temperature=0.7, top_k=20, seed=3)
    jobs = [Job(prompt=[5, 6, 7], max_tokens=24, sampling=each, record=True) for each in samplings]
    replies, drafts = [], []
    for least_rows in (0, shortlist.LEAST_ROWS):
        monkeypatch.setattr(shortlist, "LEAST_ROWS", least_rows)
        with closing(Engine.start(drafting_options, open_backend(device))) as engine:
            outputs = complete(engine, jobs)
        replies.append([output.tokens for output in outputs])
        drafts.append(
            {
                (each.id, span.start): span.drafted[0]
                for each in outputs
                for span in each.spans
                if span.drafted
            }
        )
    agreeing = [drafts[0][place] == drafts[1][place] for place in drafts[0].keys() & drafts[1].keys()]
    assert replies[0] == replies[1] and len(agreeing) >= 8 and np.mean(agreeing) > 0.8


TEXT = """The lighthouse keeper climbed the stairs every evening, lit the lamp, and wrote down the weather.
When the supply boat was late, he counted his tins of food and decided that they would last until Friday.

def mean(values):
    if not values:
        raise ValueError("the list is empty")
    return sum(values) / len(values)

Water boils at 100 degrees Celsius at sea level, and at a lower temperature on a mountain, because the air
pressure is lower there. That is why it takes longer to cook an egg at high altitude."""


def hidden_states(path):
    """SmolLM2's for TEXT, from the CPU, and its output matrix."""
    seen = []

    def note(backend, program):
        gathers = [op for op in program if isinstance(op, ops.Gather)]
        if gathers:
            output = [op for op in program if isinstance(op, ops.Project)][-1].targets[0].weight
            seen.append((backend.fetch(gathers[0].x)().copy(), output))

    options = EngineOptions(model=str(path), context=256, parallel=1, batch_tokens=128, draft="none")
    tokens = Tokenizer(ModelFile(path)).encode(TEXT, special=False)[:128]
    with closing(Engine.start(options, Intercepted(open_backend("cpu"), note))) as engine:
        seen.clear()
        complete(engine, [Job(prompt=tokens, max_tokens=1)])
    return seen[0][0][: len(tokens) - 1], seen[0][1]


@pytest.mark.slow
def test_a_trained_matrix_keeps_its_acceptance(gpu, smollm):
    """Here a few columns of x hold most of its length, which makes estimates far worse than on random data.

    The verifier is the same model with noise in its logits, so that about 60% of exact drafts are accepted.
    """
    x, matrix = hidden_states(smollm)
    head = Head(gpu, matrix, len(x))
    for row in x[1 : 1 + REFINING_RATIO]:
        head.drafts(row[None], [GREEDY])
    exact = head.exact_logits(x)
    verifier = exact + np.random.default_rng(0).standard_normal(exact.shape, np.float32)
    for setting in (GREEDY, {"temperature": 0.7, "top_k": 20, "top_p": 0.8}, {"temperature": 1.0}):
        settings = [setting] * len(x)
        ours = head.drafts(x, settings)["token"]
        whole, verified = (head.chosen_from(logits, settings)["token"] for logits in (exact, verifier))
        same, accepted, accepted_whole = np.mean([ours == whole, ours == verified, whole == verified], axis=1)
        print(
            f"{setting}, {len(x)} rows: {same:.3f} equal; {accepted:.3f} accepted, for {accepted_whole:.3f}"
        )
        assert same > 0.98 and accepted > accepted_whole - 0.01
