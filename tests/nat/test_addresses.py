"""A peer listens where its URL says, and its URL is one that others can use."""

import json
import re

import pytest

from tests.support.waiting import until

SHOUT = '--exec "tr a-z A-Z"'
WILDCARDS = ["0.0.0.0", "::", "0"]

# Starts a peer with each host, then again with none, and prints where it says that it is.
START_TWICE = """
import json, socket, sys, urllib.parse
from diploid_mesh import BlockingMeshNode
for number, host in enumerate(sys.argv[1:]):
    for settings in ({"host": host}, {}):
        with BlockingMeshNode(f"peer{number}", **settings) as node:
            url = urllib.parse.urlsplit(node.url)
            for address in (url.hostname, "172.17.0.1"):
                socket.create_connection((address, url.port)).close()
            print(json.dumps(url.hostname))
"""


def url_of(machine, name):
    return re.search(r"\burl: (\S+)", machine.identity(name))[1]


@pytest.mark.parametrize(
    ("address", "gateway", "advertised"),
    [("10.77.0.2", "10.77.0.1", "10.77.0.2"), ("10.77.0.2", None, "10.77.0.2"), (None, None, "127.0.0.1")],
    ids=["default route", "no default route", "no network"],
)
def test_no_wildcard_advertises_dockers_bridge(internet, address, gateway, advertised):
    ada = internet.unplugged("ada")
    ada.install_docker()  # First, so that it is listed first.
    ada.ip("link add eth0 up type veth peer cable")
    ada.ip("link set cable up")
    ada.move(address, gateway)
    printed = ada.python(START_TWICE, *WILDCARDS)
    assert printed.split() == [json.dumps(advertised)] * 2 * len(WILDCARDS)


def test_an_empty_host_is_no_host_and_opens_nothing_to_the_network(internet):
    ada = internet.server("ada")
    assert "listening at http://127.0.0.1:" in ada.serve("--name ada --host ''").output
    assert ada.finish("ss", "--listening", "--tcp", "--no-header").split()[3].startswith("127.0.0.1:")


def test_a_laptop_that_was_off_the_network_does_not_stay_on_dockers_bridge(internet):
    ada = internet.server("ada")
    ada.install_docker()
    ada.move(None)
    assert "listening at http://127.0.0.1:" in ada.serve("--name ada --host 0.0.0.0").output
    ada.move("10.77.0.2")
    until(lambda: "//10.77.0.2:" in url_of(ada, "ada"))


def test_a_failed_join_changes_nothing_and_then_every_process_listens_at_the_later_host(internet):
    hub, bob = internet.server("hub", "10.77.0.2"), internet.server("bob", "10.77.0.3")
    hub.serve(f"--name hub --host 0.0.0.0 {SHOUT}")
    code = hub.invite("")
    assert "--host 0.0.0.0" in bob.run(f"join {code} --name bob", status=1)
    assert "cannot listen" in bob.run(f"join {code} --name bob --host 10.77.0.9 --port 8123", status=1)
    assert (bob.files(), hub.identity("bob")) == ({}, "")

    assert "Warning" not in bob.run(f"join {code} --name bob --host 0.0.0.0")
    assert "ONE" in bob.run("send hub one --wait 60")
    assert "TWO" in bob.ask_from_python("hub", "two")
    bob.serve(SHOUT)
    assert "THREE" in hub.run("send bob three --wait 60")


def test_the_team_follows_a_member_to_its_new_address(internet):
    hub, bob, ann = (internet.server(name, f"10.77.0.{n}") for n, name in enumerate(("hub", "bob", "ann"), 2))
    bob.install_docker()
    hub.serve("--name hub --host 0.0.0.0")
    code = hub.invite()
    for member in (ann, bob):
        member.run(f"join {code} --name {member.name} --host 0.0.0.0")
    bob.serve(SHOUT)
    assert "HERE" in ann.run("send bob here --wait 60")

    bob.move("10.77.0.13")
    until(lambda: "//10.77.0.13:" in url_of(bob, "bob"))
    until(lambda: url_of(hub, "bob") == url_of(bob, "bob"))
    assert "THERE" in ann.run("send bob there --wait 60")
    assert url_of(ann, "bob") == url_of(bob, "bob")
