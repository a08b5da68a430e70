"""YaRN's frequencies, which a comparison of logprobs is too blunt to judge."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from samebit.engine.files.model_file import ModelFile
from samebit.engine.models.attention import AttentionSpec, slides
from samebit.engine.models.config import read_config
from samebit.engine.models.rope import read_rope, yarn_ramp
from samebit.engine.models.source import Source
from samebit.engine.verify.probes import all_logits
from samebit.kernels.errors import SamebitError
from tests.architectures.running import started
from tests.engine.test_oracle import errors, oracle

GPT_OSS = {"type": "yarn", "factor": 32.0, "original_context_length": 4096}
USUAL_MAGNITUDE = 1 + 0.1 * math.log(32)


def source_of(keys):
    metadata = {f"m.{key}": value for key, value in keys.items()}
    return Source(SimpleNamespace(path="m.gguf", architecture="m", metadata=metadata, tensors={}))


def scaled(**changes):
    keys = {f"rope.scaling.{key}": value for key, value in (GPT_OSS | changes).items()}
    return source_of(keys | {"rope.freq_base": 150_000.0, "context_length": 4096})


@pytest.mark.parametrize(
    ("stated", "assumed", "ends"),
    [
        ({}, False, (8.0928, 17.3980)),
        ({"yarn_truncate": False}, True, (8.0928, 17.3980)),
        ({"original_context_length": 0}, True, (8, 18)),
        ({"yarn_truncate": True}, False, (8, 18)),
    ],
)
def test_the_ramp_of_gpt_oss(stated, assumed, ends):
    assert yarn_ramp(scaled(**stated), 150_000.0, 32, assumed) == pytest.approx(ends, abs=1e-4)
    rope = read_rope(scaled(**stated), 64, None, False, assumed)
    slowing = np.array(rope.frequencies) * 150_000 ** (np.arange(32) / 32)
    assert slowing == pytest.approx(np.interp(np.arange(32), ends, (1, 1 / 32)), abs=1e-5)


@pytest.mark.parametrize(
    ("keys", "magnitude"),
    [
        ({}, USUAL_MAGNITUDE),
        ({"yarn_log_multiplier": 1.0}, 1),
        ({"yarn_log_multiplier": 0.0, "yarn_ext_factor": 1.0}, USUAL_MAGNITUDE),
        ({"yarn_attn_factor": 1.25}, 1.25),
        ({"factor": 4.0, "yarn_attn_factor": float(np.float32(0.8782488562869419))}, 1 + 0.1 * math.log(4)),
    ],
)
def test_the_factor_on_cosines_and_sines(keys, magnitude):
    assert read_rope(scaled(**keys), 64, None, False).magnitude == pytest.approx(magnitude)


@pytest.mark.parametrize(
    ("key", "value"),
    [("factor", None), ("factor", -2.0), ("yarn_beta_fast", "32"), ("yarn_ext_factor", 0.5)]
    + [(key, np.ones(2) * [2, 3]) for key in ("yarn_ext_factor", "yarn_truncate", "yarn_attn_factor")],
)
def test_a_bad_key_is_named(key, value):
    with pytest.raises(SamebitError, match=f"rope.scaling.{key}"):
        read_rope(scaled(**{key: value}), 64, None, False)


@pytest.mark.parametrize(
    "shape", ["tiny", "tiny-qwen3next", "tiny-lfm2", "tiny-gemma4-e", "tiny-glm-air", "tiny-minimax"]
)
def test_yarn_reaches_the_full_layers_of_a_family_that_was_not_published_with_it(generated, shape):
    def ropes(file):
        mixers = [layer.mixer for layer in read_config(Source(file)).specs]
        return [(each.window, each.rope) for each in mixers if isinstance(each, AttentionSpec)]

    file = ModelFile(generated(shape))
    plain = ropes(file)
    file.metadata.update({f"{file.architecture}.rope.scaling.{key}": value for key, value in GPT_OSS.items()})
    assert plain
    for (window, before), (_, after) in zip(plain, ropes(file), strict=True):
        slowest = after.frequencies[-1] / before.frequencies[-1]
        assert (slowest, after.magnitude) == pytest.approx((1, 1) if window else (1 / 32, USUAL_MAGNITUDE))


@pytest.mark.parametrize(
    ("pattern", "period", "sliding"),
    [(None, 0, "1111"), (None, 2, "1010"), (3, 2, "1101"), (1, 2, "0000"), (np.arange(4) > 0, 2, "0111")],
)
def test_which_layers_slide(pattern, period, sliding):
    source = source_of({} if pattern is None else {"attention.sliding_window_pattern": pattern})
    assert [slides(source, layer, period) for layer in range(4)] == [flag == "1" for flag in sliding]


@pytest.mark.parametrize("name", ["qwen3-yarn", "qwen3vl"])
def test_logprobs_match_the_oracle(shared, device, name):
    path, record, tokens = oracle(shared, name)
    with started(path, device) as engine:
        error = errors(all_logits(engine, tokens), record).mean()
    print(f"{name} on {device}: mean logprob error {error:.5f}")
    assert error < 0.01
