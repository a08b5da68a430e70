"""What attention and DeltaNet share."""

WAVE = 32


def divide_up(value: int, divisor: int) -> int:
    return -(-value // divisor)
