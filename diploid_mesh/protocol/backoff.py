"""When to try again."""

MAX_DELAY = 300.0


def delay(failing_for: float, *, first: float, chance: float) -> float:
    """Seconds until the next try; `chance` is a random number from 0 to 1.

    The delay grows with the length of the outage and not with the number of tries, so that
    the tries which new messages set off do not push the next one minutes away.
    """
    return min(max(first, failing_for / 2), MAX_DELAY) * (0.7 + 0.3 * chance)
