"""Requests end in an answer through an agent's outage and through delegation, between real processes."""

import shlex
import time

import pytest

from tests.support.processes import COMMAND
from tests.support.waiting import until


def shell(script):
    return "--exec", shlex.join(["sh", "-c", script])


@pytest.mark.parametrize("status", [1, 75])
def test_four_requests_to_an_agent_that_is_down_for_15_seconds_are_answered_in_order(fleet, tmp_path, status):
    ada, lin, up = fleet.peer("ada"), fleet.peer("lin"), tmp_path / "up"
    ada.launch()
    lin.serve(*shell(f"test -e {up} && exec cat; echo Please log in; exit {status}"))
    ada.ready()
    down_until = time.monotonic() + 15
    for number in "1234":
        ada.quickly("send", "lin", number)
        time.sleep(3.5)  # The first is alone for longer than its first two attempts take.

    if status == 75:
        until(lambda: "Please log in" in lin.quickly("status").stdout)
        assert "Paused: the agent has been down" in lin.quickly("log").stdout
        assert "Please log in" in lin.quickly("doctor", status=1).stdout
    time.sleep(max(0, down_until - time.monotonic()))
    up.touch()
    until(lambda: len(ada.log(direction="in")) == 4)
    assert [answer["body"] for answer in ada.log(direction="in")] == list("1234")


def test_a_delegated_request_ends_at_the_boss(fleet):
    boss, lead, reviewer = (fleet.peer(name) for name in ("boss", "lead", "reviewer"))
    boss.init()
    reviewer.launch(*shell("echo approved"))
    lead.serve(
        *shell(
            f'if [ -z "$MESH_OWED" ]; then {COMMAND} send reviewer -; '
            f'else {COMMAND} send "${{MESH_OWED%/*}}" - --reply end; fi'
        )
    )
    reviewer.ready()
    assert boss.run("send", "lead", "review this", "--wait", 60).stdout == "approved\n"
