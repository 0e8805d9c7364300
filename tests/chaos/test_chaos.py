"""Short chaos runs, and proof that the checker can fail."""

import re
import tempfile

import pytest

from tests.chaos import checker
from tests.chaos.run import main


@pytest.fixture
def chaos(capsys, monkeypatch, tmp_path):
    def run(arguments, status=0):
        if status:  # A failed run keeps its folder.
            monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        ended, printed = main(arguments.split()), capsys.readouterr().out
        assert ended == status, printed
        return {label: int(n) for label, n in re.findall(r"(?m)^ *(\S.*?)  +(\d+)$", printed)}

    return run


def test_the_promise_holds_under_kills_and_a_faulty_network(chaos):
    figures = chaos("--messages 720 --kills 6")
    assert (figures["messages taken"], figures["kills"]) == (720, 6)
    assert all(figures[label] for label in ("dropped request", "5xx", "delayed", "answered as duplicates"))


def test_the_promise_holds_with_two_replicas(chaos):
    figures = chaos("--messages 450 --kills 5 --replicas")
    assert (figures["messages taken"], figures["kills"]) == (450, 5)
    assert figures["on ada"] and figures["on ada-replica"]


def test_the_checker_fails_when_duplicate_detection_is_broken(chaos):
    figures = chaos("--messages 240 --kills 0 --break-duplicates", status=1)
    assert figures["accepted twice"] and figures["repeated without a kill"]
    assert figures["lost"] == 0


@pytest.mark.parametrize(
    ("story", "rules"),
    [
        ("a. b.", []),
        ("a kill A. b.", []),
        ("a. kill A. b.", []),
        ("a. kill B.", []),
        ("a.", ["lost"]),
        ("a kill b.", ["lost"]),
        ("a. b. c.", ["never sent"]),
        ("b. a.", ["out of order"]),
        ("a. A. b.", ["repeated without a kill"]),
        ("a. b. kill A.", ["out of order", "repeated without a kill"]),
        ("a kill a. b.", ["repeated without the mark"]),
        ("kill a. B.", ["marked without a kill"]),
        ("a b. .a", ["overlapping"]),
    ],
)
def test_the_checker_knows_each_violation(story, rules):
    """`a` and `b` were sent. `a` starts a turn, `A` a marked one; `a.` also ends it, and `.a` only does."""
    events, kills = [], {}

    def record(event, body, **fields):
        who = {"name": "lin", "chat": "ada", "to": "lin", "process": len(kills), "at": len(events)}
        events.append({"event": event, "id": body, "body": body, **who, **fields})

    for body in "ab":
        record("sending", body)
        record("taken", body)
    for word in story.split():
        if word == "kill":
            kills[len(kills)] = "lin", len(events) - 0.5
            continue
        if not word.startswith("."):
            record("start", word[0].lower(), redelivery=word.isupper())
        if "." in word:
            record("end", word.strip(".").lower())
    assert [rule for rule, found in checker.check(events, {}, kills).items() if found] == rules
