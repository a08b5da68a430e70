"""From what the executor found of a launch to its seconds."""

from collections import Counter
from dataclasses import dataclass

from tests.rocm.cost.constants import CENTRAL, CHIP, CLOCK

SIMDS = CHIP["processors"] * CHIP["simds"]


@dataclass(frozen=True)
class Survey:
    """Of a whole launch. survey.h explains the fields."""

    matrix: float
    vector: float
    issue_clocks: float
    lds_clocks: float
    lines: float
    cache_bytes: float
    memory_bytes: float
    touched_bytes: float
    channel_share: float
    working_groups: int
    sampled_groups: int
    registers: int
    lds_bytes: int
    residency: int
    rounds: int
    clocks: dict  # by latencies

    def terms(self, constants=CENTRAL):
        return {
            "replay": self.clocks[constants.latencies] / (constants.reached_share * CLOCK),
            "memory": self.memory_bytes / (constants.memory_bandwidth * self.channel_share),
            "cache": self.cache_bytes / constants.cache_bandwidth,
        }

    def seconds(self, constants=CENTRAL):
        return constants.launch_seconds + max(self.terms(constants).values())

    def busy_shares(self, constants=CENTRAL):
        """Of the replayed clocks, for the vector pipes and for the LDS pipes."""
        clocks = self.clocks[constants.latencies] * SIMDS
        return self.issue_clocks / clocks, 2 * self.lds_clocks / clocks

    def bound(self, constants=CENTRAL):
        """The largest term. The replay is named for the busier pipe, or `stalls` if both are mostly idle."""
        terms = self.terms(constants)
        if (largest := max(terms, key=terms.get)) != "replay":
            return largest
        issue, lds = self.busy_shares(constants)
        return "stalls" if max(issue, lds) < 0.5 else "issue" if issue >= lds else "LDS"

    def seconds_by_bound(self, constants=CENTRAL):
        work = max(self.terms(constants).values())
        return Counter({"launches": constants.launch_seconds, self.bound(constants): work})
