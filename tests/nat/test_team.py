"""A hub and laptops behind NAT."""

import base64

from tests.support.waiting import until

SHOUT = '--exec "tr a-z A-Z"'
SECRET = "the plans are in the blue drawer"


def disguises(text):
    """The text, and what base64 makes of it at each of the three offsets."""
    plain = text.encode()
    return [plain, *(base64.b64encode(plain[offset:])[:-4] for offset in range(3))]


async def test_one_code_connects_two_laptops_and_the_hub_reads_nothing(internet, hub, tmp_path):
    internet.capture(tmp_path / "wire")
    bob, ann = internet.laptop("bob"), internet.laptop("ann")
    code = hub.invite("--team --uses 5")
    assert "we collect our mail from it" in bob.run(f"join {code} --name bob")
    bob.serve(SHOUT)
    ann.run(f"join {code} --name ann")
    assert "HELLO" in ann.run("send bob hello --wait 10")

    assert SECRET.upper() in ann.ask_from_python("bob", SECRET)
    async with ann.mcp() as tools:
        result = await tools.call_tool("mesh_ask", {"agent": "bob", "message": SECRET})
        assert SECRET.upper() in str(result.content)
    assert "through the relay hub, sealed" in ann.run("doctor", status=None)

    wire, kept = (tmp_path / "wire").read_bytes(), b"".join(hub.files().values())
    assert b"POST /mesh/receive" in wire
    assert SECRET.encode() in b"".join(bob.files().values())
    for text in disguises(SECRET) + disguises(SECRET.upper()):
        assert text not in wire + kept + hub.server.output.encode()


def test_mail_passes_between_laptops_that_are_never_up_together(internet, hub):
    bob, ann, code = internet.laptop("bob"), internet.laptop("ann"), hub.invite()
    bob.run(f"join {code} --name bob")
    ann.run(f"join {code} --name ann")
    assert "queued" in ann.run(f"send bob '{SECRET}'", status=None)
    assert not any(text in kept for text in disguises(SECRET) for kept in hub.files().values())

    bob.serve(SHOUT)
    until(lambda: len(bob.log()) == 2)
    bob.server.stop()
    ann.serve()
    until(lambda: [line["status"] for line in ann.log()] == ["delivered", "pending"])
    assert ann.log()[1]["body"] == SECRET.upper()


def test_a_revoked_member_is_refused_by_all(internet, hub):
    bob, cy, eve = (internet.laptop(name) for name in ("bob", "cy", "eve"))
    code = hub.invite()
    for laptop in (eve, bob, cy):
        laptop.run(f"join {code} --name {laptop.name}")
    bob.serve(SHOUT)
    assert "BEFORE" in eve.run("send bob before --wait 60")
    eve.run("send cy 'left at the relay'", status=None)

    assert "told: bob\nnot told yet: cy" in hub.run("peers revoke eve")
    cy.serve(SHOUT)
    until(lambda: not cy.identity("eve"))
    assert not bob.identity("eve")
    for name in ("hub", "bob", "cy"):
        assert "delivered" not in eve.run(f"send {name} after", status=None)
    assert (hub.log(), cy.log(), len(bob.log())) == ([], [], 2)
    assert "expired" in eve.run(f"join {code} --name mallory", status=1)


def test_doctor_on_a_laptop_with_a_relay_finds_nothing_wrong(internet, hub):
    bob = internet.laptop("bob")
    bob.run(f"join {hub.invite()} --name bob --host 0.0.0.0")
    bob.serve(SHOUT)
    assert "mail goes directly, sealed" in bob.run("doctor")
    assert "mail goes through the relay hub, sealed" in hub.run("doctor")

    bob.move("192.168.1.3", gateway="192.168.1.1")
    assert "NEW LEASE" in hub.run("send bob 'new lease' --wait 60")
    assert "address has changed" in bob.server.output  # It did not sit out the poll on the dead connection.


def test_without_a_relay_join_and_doctor_say_what_to_do_and_that_works(internet):
    hub, bob = internet.server("hub"), internet.laptop("bob")
    hub.serve(f"--name hub --host 0.0.0.0 {SHOUT}")
    code = hub.invite()
    assert "--relay" in bob.run(f"join {code} --name bob", status=1)
    assert "--via hub" in bob.run(f"join {code} --name bob --host 0.0.0.0")
    bob.serve()
    assert "it cannot reach us" in bob.run("doctor", status=1)

    bob.server.stop()
    hub.server.stop()
    hub.serve(f"--relay {SHOUT}")
    bob.serve("--via hub")
    until(lambda: "via: hub" in hub.identity("bob"))
    assert "HELLO" in bob.run("send hub hello --wait 60")
    bob.run("doctor")
