"""What attention and the recurrences share."""

from ...table import MAX_LOGGED_ROWS

COLUMN_LANES = 8  # those that share a column of a recurrent state


def store_period(max_drafts: int) -> int:
    """For hip/mixers/state_log.h. A period and a step's drafts fill the log, or else the longest replay."""
    return min(max_drafts + 1, MAX_LOGGED_ROWS + 1 - max_drafts)
