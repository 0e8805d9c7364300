"""How long a transfer may take: as long as it keeps moving, at more than a trickle."""

#: The largest request then takes 262 s, and so arrives before its timestamp is 300 s old.
SLOWEST_BYTES_PER_SECOND = 4000


def seconds_for(size: int) -> float:
    """What the slowest link that we serve needs for `size` bytes."""
    return size / SLOWEST_BYTES_PER_SECOND


def deadline(began: float, now: float, received: int, *, patience: float) -> float:
    """When to give up, if nothing more arrives after the bytes that have just come."""
    falls_silent = now + patience
    falls_behind = began + patience + seconds_for(received)
    return min(falls_silent, falls_behind)
