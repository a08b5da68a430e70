import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from samebit.engine.protocol import Sampling
from samebit.engine.sampling.penalties import Penalties
from samebit.kernels.table import ADJUSTMENT

VOCABULARY = 6
tokens = st.lists(st.integers(0, VOCABULARY - 1), max_size=8)
settings = st.builds(
    Sampling,
    presence_penalty=st.sampled_from([0.0, 1.5]),
    frequency_penalty=st.sampled_from([0.0, -0.25]),
    repeat_penalty=st.sampled_from([1.0, 1.25]),
    repeat_last_n=st.sampled_from([-1, 0, 1, 4]),
    logit_bias=st.sampled_from([(), ((2, 3.0), (5, -100.0))]),
)


@given(settings, tokens, tokens, tokens)
def test_each_row_is_penalised_for_exactly_the_tokens_before_it(sampling, prompt, reply, drafts):
    penalties = Penalties(sampling, prompt, VOCABULARY)
    penalties.rows(prompt + reply[:2], [0, 1])  # an earlier step, whose drafts must leave no trace
    bound = penalties.most_entries(len(prompt + reply + drafts))
    rows = [np.frombuffer(row, ADJUSTMENT) for row in penalties.rows(prompt + reply, drafts)]
    assert len(rows) == len(drafts) + 1
    for depth, row in enumerate(rows):
        said = reply + drafts[:depth]
        window = (prompt + said)[::-1][: None if sampling.repeat_last_n < 0 else sampling.repeat_last_n]
        actual = {int(entry["token"]): (entry["penalty"], entry["bias"]) for entry in row}
        assert len(row) <= bound and (np.diff(row["token"]) > 0).all()
        for token in range(VOCABULARY):
            bias = dict(sampling.logit_bias).get(token, 0) - sampling.frequency_penalty * said.count(token)
            bias -= sampling.presence_penalty * (token in said)
            assert actual.get(token, (1, 0)) == (sampling.repeat_penalty if token in window else 1, bias)


def test_a_step_patches_as_few_entries_late_in_a_reply_as_early(monkeypatch):
    def patches(length):
        reply, calls = list(range(length)), []
        penalties = Penalties(Sampling(presence_penalty=1.5, repeat_penalty=1.1), [], 10**5)
        penalties.rows(reply, [])
        monkeypatch.setattr(penalties, "_patch", lambda *given: calls.append(given))
        assert len(penalties.rows([*reply, 1], [2, 3, 4])) == 4
        return len(calls)

    assert patches(100) >= patches(10_000) > 0
