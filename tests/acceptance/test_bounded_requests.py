"""Slow and oversized requests to a server of our own, on loopback."""

import asyncio
import resource
import socket
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import psutil
import pytest

from diploid_mesh.links.http import connections, endpoint
from tests.support.outsider import Outsider

MIB = 1024 * 1024
HEAD = b"POST /mesh/receive HTTP/1.1\r\nHost: x\r\n"


def test_an_honest_peer_gets_through_under_a_memory_cap(fleet, vault):
    ada, lin = Outsider("ada").enrol(vault), fleet.peer("lin").serve()
    assert ada.post(lin.url, "lin").status_code == 202
    pid = lin.process.popen.pid
    cap = psutil.Process(pid).memory_info().data + 160 * MIB
    resource.prlimit(pid, resource.RLIMIT_DATA, (cap, cap))

    with ExitStack() as stack:

        def stall(*parts):
            """Whether the server took it all."""
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", lin.port), 60))
            with suppress(ConnectionError):
                for part in parts:
                    connection.sendall(part)
                return True
            return False

        chunk = b"100000\r\n" + b"x" * MIB + b"\r\n"
        assert not stall(HEAD + b"X-Endless: ", *[b"x" * MIB] * 300)
        assert not stall(HEAD + b"Transfer-Encoding: chunked\r\n\r\n", *[chunk] * 300)
        assert not stall(HEAD + b"Transfer-Encoding: chunked\r\n\r\n0\r\nX-Trailer: ", *[b"x" * MIB] * 300)
        for _ in range(300):
            stall(HEAD + b"Content-Length: %d\r\n\r\n" % MIB, b"x" * (MIB - 1))
        for _ in range(550):
            stall(HEAD)
        assert ada.post(lin.url, "lin", "y" * (MIB - 200)).status_code == 202
    assert "MemoryError" not in lin.process.output


@pytest.mark.parametrize(
    ("sent", "answer"), [(b"", b""), (HEAD, b""), (HEAD + b"Content-Length: 9\r\n\r\nhalf", b"HTTP/1.1 408")]
)
async def test_a_request_that_stalls_is_ended(nodes, monkeypatch, sent, answer):
    monkeypatch.setattr(connections, "HEAD_SECONDS", 0.5)
    monkeypatch.setattr(endpoint, "BODY_SECONDS", 0.1)
    lin = await nodes.open("lin", listen=True)
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(lin.own.url).port)
    writer.write(sent)
    assert (await reader.read())[:12] == answer
    writer.close()
