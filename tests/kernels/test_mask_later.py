"""A sample with MASK_LATER stands for every mask that allows its token, or says that it cannot."""

from contextlib import closing
from itertools import product

import numpy as np
import pytest

from samebit.kernels import ops
from samebit.kernels.checks.rig import Operands, Rig
from samebit.kernels.devices import open_backend
from samebit.kernels.memory import I32, Buffer
from samebit.kernels.reference.backend import ReferenceBackend
from samebit.kernels.reference.sampling import gumbel
from samebit.kernels.table import (
    ADJUSTMENT,
    CLEAR_LEAD,
    MASK_LATER,
    RESULT,
    UNDECIDED,
    HostTable,
    StepTable,
    words,
)

VOCABULARY, WINNER, TEMPERATURE, SEED = 1001, 600, 0.7, 5
LEADS = np.array([0, 2**-8, 0.8, 1.2, 2, 500]) * CLEAR_LEAD
RIVALS = (3, 599, 601, 1000)  # before and after the winner, near and far
ROWS = len(LEADS) * len(RIVALS)


def sampler(backend, logits):
    """A function from masks, or None for MASK_LATER, to the rows' tokens, logprobs and gaps."""
    whole = Buffer.new("table", 1, StepTable.size(ROWS, 1, ROWS, 1), I32)
    table, source = StepTable.within(whole, ROWS, 1, ROWS), Operands().activations(ROWS, VOCABULARY)
    edits, bits = Buffer.new("edits", 1, words(ADJUSTMENT), I32), Buffer.new("masks", ROWS, 32, I32)
    results, rig = Buffer.new("results", ROWS, words(RESULT), I32), Rig(backend)
    (plan,) = rig.compile(
        [[ops.Sample(table, source, edits, bits, Buffer.new("sampled", 1, ROWS, I32), results)]]
    )
    rig.write(source, logits)

    def sample(masks):
        host = HostTable(table)
        host.counts[0] = ROWS, 1, ROWS, ROWS
        for name, value in {"seed": SEED, "forced": -1, "temperature": TEMPERATURE, "top_p": 1}.items():
            host.samples[name] = value
        host.samples["destination"] = np.arange(ROWS)
        host.samples["mask"] = MASK_LATER if masks is None else np.arange(ROWS)
        if masks is not None:
            backend.write(bits, np.packbits(masks, 1, "little").view(np.int32))
        backend.write(whole, host.used(0))
        plan.run()
        return rig.read(results).reshape(-1).view(RESULT)[["token", "logprob", "gap"]].tolist()

    return sample


@pytest.mark.parametrize("reference", [False, True])
def test_only_a_clear_winner_is_given_and_no_mask_that_allows_it_changes_its_record(device, reference):
    rng, noise = np.random.default_rng(0), gumbel(SEED, 0, np.arange(VOCABULARY))
    scores = rng.uniform(-9, -0.01, (ROWS, VOCABULARY))
    for row, (lead, rival) in enumerate(product(LEADS, RIVALS)):
        scores[row, [WINNER, rival]] = 0, -lead
    clear = np.repeat(LEADS > CLEAR_LEAD, len(RIVALS))
    with closing(ReferenceBackend() if reference else open_backend(device)) as backend:
        sample = sampler(backend, ((scores - noise) * TEMPERATURE).astype(np.float32))
        later = sample(None)
        assert [token for token, _, _ in later] == np.where(clear, WINNER, UNDECIDED).tolist()
        masks = rng.random((ROWS, 1024)) < 0.3
        masks[:, [WINNER, *RIVALS]] = True
        masked = sample(masks)
    assert [ours == theirs for ours, theirs in zip(later, masked, strict=True)] == clear.tolist()
