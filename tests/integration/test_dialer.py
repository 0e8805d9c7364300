"""The guard is tested on an injected resolver and network, so those tests open no socket."""

import httpcore
import pytest

from diploid_mesh.actions import membership
from diploid_mesh.dialer import Dialer
from diploid_mesh.errors import AddressBlockedError, UnreachableError
from diploid_mesh.protocol.addresses import Scope

PUBLIC, PRIVATE, LINK_LOCAL = "93.184.216.34", "10.0.0.1", "169.254.1.1"
URL = "http://peer.test/mesh/receive"


class Network(httpcore.AsyncNetworkBackend):
    """Every name resolves to `addresses`, and all but those that are `down` answer 202."""

    def __init__(self, *addresses, down=()):
        self.addresses, self.down, self.dialled = addresses, down, []
        self.dialer = Dialer(self.resolve, self)

    async def resolve(self, _host):
        return list(self.addresses)

    async def connect_tcp(self, host, *_):
        self.dialled.append(host)
        if host in self.down:
            raise httpcore.ConnectError("refused")
        return httpcore.AsyncMockStream([b"HTTP/1.1 202 OK\r\nContent-Length: 0\r\n\r\n"])

    async def post(self, reach):
        return (await self.dialer.request("POST", URL, reach=reach, timeout=60)).status


@pytest.mark.parametrize(
    ("addresses", "reach", "dialled"),
    [
        ([PRIVATE, LINK_LOCAL, PUBLIC], Scope.PUBLIC, [PUBLIC]),
        ([LINK_LOCAL, PRIVATE], Scope.PRIVATE, [PRIVATE]),
        (["::1", PRIVATE], Scope.PRIVATE, ["::1", PRIVATE]),
    ],
)
async def test_only_checked_addresses_are_dialled(addresses, reach, dialled):
    network = Network(*addresses, down=["::1"])
    assert (await network.post(reach), network.dialled) == (202, dialled)


@pytest.mark.parametrize(
    ("address", "reach", "cause"),
    [(PRIVATE, Scope.PUBLIC, "set allow_loopback"), (LINK_LOCAL, Scope.PRIVATE, "never dialled")],
)
async def test_blocked(address, reach, cause):
    network = Network(address)
    with pytest.raises(AddressBlockedError, match=cause):
        await network.post(reach)
    assert network.dialled == []


async def test_an_open_connection_is_not_lent_to_a_shorter_reach():
    network = Network(PRIVATE)
    assert await network.post(Scope.PRIVATE) == 202
    with pytest.raises(AddressBlockedError):
        await network.post(Scope.PUBLIC)


@pytest.mark.parametrize(("source", "reach"), [(PUBLIC, Scope.PUBLIC), (PRIVATE, Scope.PRIVATE)])
async def test_a_learned_url_reaches_as_far_as_its_source_until_the_operator_edits_it(nodes, source, reach):
    ada = await nodes.open("ada", "client", dialer=Network(source).dialer)
    vault, key = ada.own.vault, ada.own.key.public_key()
    lin = vault.save("lin", key, **await ada.directory.learned_url(URL, source="https://registry.test"))
    assert (lin.reach(False), lin.reach(True)) == (reach, Scope.PRIVATE)
    assert vault.save("lin", key, url=URL + "2").reach(False) == Scope.PRIVATE


async def test_a_model_cannot_choose_a_private_url(nodes):
    network = Network(PUBLIC)
    ada = await nodes.open("ada", "client", dialer=network.dialer, url="http://127.0.0.1:1/mesh/receive")
    assert await membership.vetted_url(ada, URL) == URL
    network.addresses = [PUBLIC, PRIVATE]
    with pytest.raises(AddressBlockedError):
        await membership.vetted_url(ada, URL)


async def test_no_redirect_a_bounded_reply_and_no_secret_in_errors(stub):
    stub.script = [(307, b"x" * 100, {"Location": stub.url}), None]
    dialer = Dialer()
    try:
        reply = await dialer.request("POST", stub.url, reach=Scope.PRIVATE, timeout=60, max_reply=3)
        assert (reply.status, reply.body, len(stub.seen)) == (307, b"xxx", 1)
        with pytest.raises(UnreachableError, match="cannot reach") as error:
            await dialer.request("POST", stub.url + "?secret", reach=Scope.PRIVATE, timeout=60)
        assert "secret" not in str(error.value)
    finally:
        await dialer.close()
