"""What attention and the recurrences share."""

WAVE = 32
COLUMN_LANES = 8  # those that share a column of a recurrent state


def divide_up(value: int, divisor: int) -> int:
    return -(-value // divisor)
