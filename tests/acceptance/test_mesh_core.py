"""Our wire against `mesh_core`, an independent signer and parser, over real sockets."""

import asyncio
import json
import uuid

from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st
from mesh_core import crypto
from mesh_core.delivery import DeliveryClient
from mesh_core.envelope import MeshEnvelope, parse_envelope

from diploid_mesh.actions import sending
from diploid_mesh.mail.drafts import Caller, Draft
from diploid_mesh.protocol import signing
from tests.support.nodes import stored
from tests.support.outsider import Outsider

tokens = st.from_regex(r"[A-Za-z0-9_.:-]{1,128}", fullmatch=True)
fields = st.fixed_dictionaries(
    {
        "action": st.sampled_from(["do", "info"]),
        "reply": st.sampled_from(["yes", "no", "end"]),
        "ref": st.none() | tokens.map(lambda token: "r" + token[:127]),
        "session": st.none() | tokens,
        "from_session": st.none() | tokens,
        # mesh_core trims white space before a body, and we do not.
        "body": (st.text(min_size=1) | st.just("[ref:x][reply:end] é 😀")).map(str.lstrip).filter(bool),
    }
)


async def test_mesh_core_verifies_and_parses_our_requests(nodes, vault, stub):
    Outsider("core").enrol(vault, stub.url)
    ada, loop = await nodes.open("ada"), asyncio.get_running_loop()
    our_key = signing.public_pem(ada.own.key.public_key())

    @examples(max_examples=150)
    @given(fields)
    def check(values):
        sent = asyncio.run_coroutine_threadsafe(
            sending.send(ada, Draft("core", **values), Caller()), loop
        ).result()
        request = stub.seen[-1]
        signed = request.headers["x-mesh-timestamp"].encode() + b"\n" + request.body
        assert crypto.verify_message(our_key, signed, request.headers["x-mesh-signature"])
        assert parse_envelope(json.loads(request.body)["text"]) == MeshEnvelope(
            "ada", "core", sent.id, **values
        )

    await asyncio.to_thread(check)


async def test_we_verify_and_parse_mesh_cores_requests(nodes, vault):
    core = Outsider("core").enrol(vault)
    ada, loop = await nodes.open("ada", listen=True), asyncio.get_running_loop()
    client = DeliveryClient(private_key_pem=core.private_pem, allow_loopback=True, agent_name="core")

    @examples(max_examples=150)
    @given(fields, st.sampled_from([None, "1"]))
    def check(values, version):
        id = uuid.uuid4().hex
        result = client.send(MeshEnvelope("core", "ada", id, version=version, **values), ada.own.url)
        assert (result.delivery_id, result.error) == (id, None)
        (message,) = asyncio.run_coroutine_threadsafe(stored(ada, id=id), loop).result()
        assert {name: getattr(message, name) for name in values} == values

    await asyncio.to_thread(check)
