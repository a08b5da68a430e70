"""Python's garbage collector, in a process that builds a great many lasting objects and then streams."""

import gc

_USUAL = gc.get_threshold()


def hold_back_collector() -> None:
    """For a start, in which its usual pace would find nothing and take a sixth of the time."""
    gc.set_threshold(1_000_000)


def settle_collector() -> None:
    """Keeps it off all that exists now: walking a vocabulary or the plans would stall every stream."""
    gc.freeze()
    gc.set_threshold(*_USUAL)
