"""Short chaos runs, and proof that the checker can fail."""

import re
import tempfile

import pytest

from tests.chaos import checker, outcomes, script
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
    figures = chaos("--messages 180 --kills 4")
    assert (figures["messages taken"], figures["kills"]) == (180, 4)
    assert figures["of the relay"] and figures["deposits at the relay"]
    assert all(figures[label] for label in ("dropped request", "5xx", "delayed", "answered as duplicates"))
    assert all(figures[label] for label in (*outcomes.ENDS, "files read by an agent", "progress frames"))


def test_the_promise_holds_with_two_replicas(chaos):
    figures = chaos("--messages 120 --kills 5 --replicas")
    assert (figures["messages taken"], figures["kills"]) == (120, 5)
    assert figures["on ada"] and figures["on ada-replica"]


def test_the_checker_fails_when_the_peers_are_broken(chaos):
    figures = chaos("--messages 120 --kills 0 --break duplicates cancels expiry", status=1)
    assert figures["accepted twice"] and figures["repeated without a kill"]
    assert figures["untrue result of a cancel"] and figures["started after its deadline"]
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


def turn(start=1.0, end=2.0, process="alive", **fields):
    return checker.Turn("id", "", process, False, start, end, **{"is_whole": True} | fields)


def answered(body, **fields):
    return {"body": body, "outcome": "answered", "answers": [script.answer(body)], "turns": [turn()]} | fields


def cancelled(result, *turns):
    return {"outcome": "cancelled", "was_cancelled": True, "result": result, "result_at": 3, "turns": turns}


@pytest.mark.parametrize(
    ("request_fields", "rules"),
    [
        (answered("answer: a"), []),
        ({"turns": [turn()]}, ["no outcome"]),
        (answered("answer: a", reported={"finished"}), ["several outcomes"]),
        (answered("answer: a", answers=["one", "two"]), ["several outcomes"]),
        (answered("cancel: a", outcome="cancelled", was_cancelled=True), ["several outcomes"]),
        (answered("answer: a", answers=["answer to another"]), ["untrue outcome"]),
        (answered("answer: a", turns=[]), ["untrue outcome"]),
        ({"body": "silent: a", "outcome": "finished", "turns": [turn()]}, []),
        ({"body": "answer: a", "outcome": "finished", "turns": [turn()]}, ["untrue outcome"]),
        ({"body": "silent: a", "outcome": "finished", "turns": [turn(is_whole=False)]}, ["untrue outcome"]),
        ({"outcome": "failed"}, ["untrue outcome"]),
        ({"outcome": "cancelled"}, ["untrue outcome"]),
        (cancelled("withdrawn"), []),
        (cancelled("withdrawn", turn(4, 5)), ["untrue result of a cancel"]),
        (cancelled("stopped", turn()), []),
        (cancelled("stopped", turn(1, 5)), ["untrue result of a cancel"]),
        (cancelled("finished", turn()), ["untrue result of a cancel"]),
        (cancelled("unsupported"), ["untrue result of a cancel"]),
        ({"body": "expire: a", "outcome": "expired", "turns": [turn(process="killed")]}, []),
        ({"body": "expire: a", "outcome": "expired", "turns": [turn()]}, ["untrue outcome"]),
        ({"body": "answer: a", "outcome": "expired"}, ["untrue outcome"]),
        (answered("expire: a", sent_at=1), []),
        (answered("expire: a", sent_at=-9, arrived_at=0.9), ["started after its deadline"]),
        (answered("expire: a", sent_at=-6, turns=[turn(chat_free_at=0.9)]), ["started after its deadline"]),
        (answered("file: a", turns=[turn(files=[script.digest(script.file("file: a"))])]), []),
        (answered("file: a", turns=[turn(files=[script.digest(b"other")])]), ["damaged file"]),
        (answered("file: a"), ["damaged file"]),
    ],
)
def test_the_checker_knows_each_wrong_outcome(request_fields, rules):
    request = outcomes.Request(**{"id": "id", "body": "cancel: a"} | request_fields)
    assert [rule for rule, found in outcomes.check([request], {"killed"}).items() if found] == rules
