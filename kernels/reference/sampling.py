"""Choosing tokens. The noise is a function of (seed, position, token), so no state is carried."""

from __future__ import annotations

import numpy as np

from .. import ops
from ..table import ADJUSTMENT, CLEAR_LEAD, MASK_LATER, RESULT, UNDECIDED
from .host import Array, Host, softmax

_WORD64 = 2**64 - 1


def _scramble64(x: int) -> int:
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & _WORD64
    x = (x ^ x >> 27) * 0x94D049BB133111EB & _WORD64
    return x ^ x >> 31


def _scramble32(x: Array) -> Array:
    x = (x ^ x >> 16) * np.uint32(0x7FEB352D)
    x = (x ^ x >> 15) * np.uint32(0x846CA68B)
    return np.asarray(x ^ x >> 16)


def gumbel(seed: int, position: int, tokens: Array) -> Array:
    """Noise between -2.82 and 16.64, so a token 19.5 behind the best can never win.

    The uniform number is exact in float32. Its logarithm must keep its relative precision near 1,
    where the winners are.
    """
    key = _scramble64(_scramble64(seed) + (position + 1) * 0x9E3779B97F4A7C15 & _WORD64)
    low, high = np.uint32(key & 0xFFFFFFFF), np.uint32(key >> 32)
    bits = _scramble32(_scramble32(tokens.astype(np.uint32) ^ low) + high)
    uniform = ((bits >> 9) + 0.5) / 2**23
    return np.asarray(-np.log(-np.log(uniform)))


def _survivors(z: Array, sample: np.void) -> Array:
    ranked = -np.sort(-z[z > -np.inf])
    if 0 < sample["top_k"] < len(ranked):
        ranked = ranked[ranked >= ranked[sample["top_k"] - 1]]
    floor = ranked[-1]
    if sample["top_p"] < 1:
        last = np.searchsorted(np.cumsum(softmax(ranked)), sample["top_p"])
        floor = ranked[min(last, len(ranked) - 1)]
    if sample["min_p"] > 0:
        floor = max(floor, ranked[0] + np.log(np.float64(sample["min_p"])))
    return np.flatnonzero(z >= floor)


def _choose(host: Host, op: ops.Sample, raw: Array, sample: np.void) -> tuple[int, float]:
    """The token, and by how much it won its draw."""
    logits = raw.copy()
    edits = host.records(op.adjustments, ADJUSTMENT)[sample["first_adjustment"] :][: sample["adjustments"]]
    old = logits[edits["token"]]
    logits[edits["token"]] = np.where(old > 0, old / edits["penalty"], old * edits["penalty"]) + edits["bias"]
    if sample["mask"] >= 0:
        allowed = np.unpackbits(host.view(op.masks)[sample["mask"]].view(np.uint8), bitorder="little")
        logits[allowed[: len(logits)] == 0] = -np.inf
    if sample["temperature"] == 0 or logits.max() == -np.inf:
        return int(logits.argmax()), np.inf
    z = (logits.astype(np.float64) - logits.max()) / sample["temperature"]
    tokens = _survivors(z, sample)
    scores = z[tokens] + gumbel(int(sample["seed"]), int(sample["position"]), tokens)
    winner = scores.argmax()
    return int(tokens[winner]), scores[winner] - np.delete(scores, winner).max(initial=-np.inf)


def sample(host: Host, op: ops.Sample) -> None:
    results = host.records(op.results, RESULT)
    for index, request in enumerate(host.samples(op.table, "samples")):
        raw, result = host.view(op.logits)[index], results[index]
        result["token"], result["finite"], lead = 0, np.isfinite(raw).all(), np.inf
        if result["finite"]:
            if (token := request["forced"]) < 0:
                token, lead = _choose(host, op, raw, request)
            order = np.argsort(-raw, kind="stable")
            shifted = raw.astype(np.float64) - raw.max()
            logprobs = shifted - np.log(np.exp(shifted).sum())
            top = order[: request["top_logprobs"]]
            result["token"], result["logprob"] = token, logprobs[token]
            result["gap"] = raw[order[0]] - raw[order[1]]
            result["top_tokens"][: len(top)], result["top_logprobs"][: len(top)] = top, logprobs[top]
        host.view(op.sampled).reshape(-1)[request["destination"]] = result["token"]
        if request["mask"] == MASK_LATER and lead < CLEAR_LEAD:
            result["token"] = UNDECIDED
