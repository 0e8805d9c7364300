"""What each message of the run asks for. It follows from the text, so sender, agent and checker agree."""

import hashlib
import random

#: Each kind's share of the messages. All but `tell` are requests.
KINDS = {"tell": 50, "answer": 14, "silent": 8, "cancel": 12, "expire": 10, "file": 6}
#: The kinds that need never run.
MAY_BE_CALLED_OFF = ("cancel", "expire")
IN_EVERY_TEXT = ", number "
_ANSWER = "answer to "


def compose(seed, sender, to, number):
    text = f"{sender} to {to}{IN_EVERY_TEXT}{number}"
    (kind,) = random.Random(f"{seed} {text}").choices(list(KINDS), list(KINDS.values()))
    return f"{kind}: {text}"


def kind(body):
    if body.startswith(_ANSWER):
        return "reply"
    return body.partition(":")[0]


def answer(body):
    if kind(body) in ("reply", "tell", "silent"):
        return None
    return _ANSWER + body


def seconds_to_live(body):
    """Some are over before they leave, and some outlast a peer's restart."""
    return random.Random(body).choice([0.005, 0.02, 0.05, 0.1, 0.3, 1, 5])


def file(body):
    chance = random.Random(body)
    return chance.randbytes(chance.choice([0, 1, 2_000, 70_000, 300_000]))


def digest(content):
    return hashlib.sha256(content).hexdigest()
