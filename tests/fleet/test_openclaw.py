"""OpenClaw's dialect. Its plugin is not published, so a stub stands in for it."""

import asyncio
import json
import time

import pytest

from tests.fleet.common import send
from tests.support.nodes import Scripted, stored
from tests.support.outsider import Outsider, http
from tests.support.processes import free_port
from tests.support.waiting import eventually

pytestmark = pytest.mark.fleet

ROUTE = "/plugins/openclaw-mesh/webhook"
OK = (200, {"status": "ok"})


@pytest.fixture
def claw(vault, stub):
    stub.default = OK
    return Outsider("claw").enrol(vault, stub.origin + ROUTE)


async def test_ping_and_pong_with_raw_utf8_whole_seconds_and_a_version(claw, stub, nodes):
    agent, port = Scripted(), free_port()
    ada = await nodes.open("ada", host=agent, listen=True, port=port)

    text = "[mesh][v:1][from:claw][to:ada][id:c1][action:do][reply:yes] ping é🙂"
    body = json.dumps({"from": "claw", "text": text}, ensure_ascii=False, separators=(",", ":")).encode()
    url, headers = f"http://127.0.0.1:{port}{ROUTE}", claw.sign(body, int(time.time()))
    assert (await asyncio.to_thread(http.post, url, content=body, headers=headers)).status_code == 202
    (ping,) = await eventually(lambda: agent.messages)
    assert (ping.id, ping.body, ping.action, ping.reply) == ("c1", "ping é🙂", "do", "yes")

    pong = await send(ada, "claw", "pong", action="info", reply="end", ref="c1")
    (seen,) = stub.seen
    assert (pong.status, seen.path) == ("delivered", ROUTE)
    assert (
        seen.json["text"] == f"[mesh][from:ada][to:claw][id:{pong.id}][action:info][reply:end][ref:c1] pong"
    )


@pytest.mark.parametrize(
    ("answer", "code"),
    [((200, {"status": "ok", "note": "not-addressed-to-me"}), "not-found"), ((403, {}), "unauthorized")],
)
async def test_a_refusal_fails_the_message_even_as_a_200(claw, stub, nodes, answer, code):
    stub.script = [answer]
    sent = await send(await nodes.open("ada"), "claw", "ping")
    assert (sent.status, sent.error.partition(":")[0], len(stub.seen)) == ("failed", code, 1)


async def test_a_500_is_retried_and_a_replay_counts_as_delivered(claw, stub, nodes):
    stub.script = [(500, {}), (409, {"error": "replay-detected"})]
    ada = await nodes.open("ada", delivery_backoff=0.01)
    sent = await send(ada, "claw", "ping")
    await eventually(lambda: stored(ada, id=sent.id, status="delivered"))
    assert [seen.tokens["id"] for seen in stub.seen] == [sent.id] * 2
