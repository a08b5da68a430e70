"""What the model takes Strix Halo to be. None of it is fitted to samebit's kernels, or to a target.

The sources are AMD's and LLVM's documents, and what owners of the device have measured:
[V] theninj4/strix-halo-vulkan, [G] gufo-org/gufo, [H] warpfront/hipfire and [E] shisa-ai/hipEngine.
"""

from dataclasses import dataclass, fields, replace

CHIP = {
    "processors": 20,
    "simds": 4,
    "lds_bytes": 128 << 10,
    "registers": 1536,
    "register_granule": 24,
    "most_waves": 16,
    "matrix_clocks": 34,  # V, G, H: 55 TOPS. Other vector instructions never overlap with it
    "nibble_matrix_clocks": 18,  # 105 TOPS
    "lds_banks": 32,  # nominal: 128 bytes a clock for two SIMDs
    "second_cache_bytes": 2 << 20,
    "last_cache_bytes": 32 << 20,
    "channels": 16,  # V
    "channel_bytes": 256,
}
CLOCK = 2.9e9

# How long the device waits for the host in a step of 1 and of 32 sequences, from "Waiting for the host" in
# docs/performance.md. The rest of the host's work is hidden, except in a step that copies.
HOST_SECONDS, HOST_SECONDS_WITH_DRAFTS = (49e-6, 121e-6), (65e-6, 246e-6)
HOST_SECONDS_WITH_COPIES = 109e-6


@dataclass(frozen=True)
class Constants:
    """Those that have a range."""

    # Three well-fed loops reach 0.77 to 0.80 of their counts (G, V), with the clock's fall to 2.65 GHz under
    # load. Nothing calibrates a badly fed one, so the range is 15% either way.
    reached_share: float
    memory_bandwidth: float  # V, G, E
    cache_bandwidth: float  # V
    launch_seconds: float  # E measured 1.8 us for an empty node; ramp and drain are an estimate
    lds_latency: int  # these three are guesses, in clocks
    cache_latency: int
    memory_latency: int

    @property
    def latencies(self):
        return self.lds_latency, self.cache_latency, self.memory_latency


SLOW = Constants(0.68, 204e9, 800e9, 7e-6, 90, 600, 1800)
CENTRAL = Constants(0.80, 225e9, 850e9, 4e-6, 77, 375, 1450)
FAST = Constants(0.92, 241e9, 950e9, 3e-6, 64, 150, 1100)
ENDS = SLOW, CENTRAL, FAST

# By name: the central constants with just that one at its slow end, and at its fast end.
ONE_AT_A_TIME = {
    field.name: [replace(CENTRAL, **{field.name: getattr(end, field.name)}) for end in (SLOW, FAST)]
    for field in fields(Constants)
}
