"""Several replicas of one identity on a real PostgreSQL, and copying stores."""

import shutil
import signal

import pytest

from tests.acceptance.test_promise import is_running
from tests.support.cli import cli
from tests.support.nodes import stored
from tests.support.outsider import Outsider
from tests.support.postgres import Postgres
from tests.support.waiting import until


def replicas(fleet, store_url):
    pair = [fleet.peer("lin", store_url=store_url, url="http://127.0.0.1:9/balancer") for _ in range(2)]
    pair[0].init()
    return [peer.ready() for peer in [peer.launch(*peer.recorder()) for peer in pair]]


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_replicas_chat_is_taken_over_in_order(fleet, vault, postgres, tmp_path, fault):
    ada, (one, two) = Outsider("ada").enrol(vault), replicas(fleet, postgres.new_database())
    ada.post(one.url, "lin", f"wait {tmp_path}/go", id="m1")
    assert ada.post(two.url, "lin", f"wait {tmp_path}/go", id="m1").json()["status"] == "duplicate"
    ada.post(two.url, "lin", "next", id="m2")
    (first,) = one.turns(1)
    one.process.popen.send_signal(fault)
    one.turns(2)
    one.process.popen.send_signal(signal.SIGCONT)
    until(lambda: not is_running(first["pid"]))
    (tmp_path / "go").touch()
    until(lambda: len(two.log(status="done")) == 2)
    assert [(turn["id"], turn["redelivery"]) for turn in two.turns()] == [
        ("m1", "0"),
        ("m1", "1"),
        ("m2", "0"),
    ]


def test_a_database_outage_gives_503s_stops_turns_and_is_recovered_from(fleet, vault, tmp_path):
    with Postgres() as server:
        ada, (one, two) = Outsider("ada").enrol(vault), replicas(fleet, server.new_database())
        ada.post(one.url, "lin", f"wait {tmp_path}/go", id="m1")
        (first,) = one.turns(1)
        server.stop()
        assert [ada.post(peer.url, "lin", id="m2").status_code for peer in (one, two)] == [503, 503]
        until(lambda: not is_running(first["pid"]))
        (tmp_path / "go").touch()
        server.start()
        answers = [
            until(lambda p=p: (r := ada.post(p.url, "lin", id="m2")).status_code == 202 and r)
            for p in (one, two)
        ]
        assert [answer.json()["status"] for answer in answers] == ["accepted", "duplicate"]
        until(lambda: one.turns()[-1]["id"] == "m2")
        # A lease that runs out just as the server returns cuts the second run off too.
        first, *again, last = [(turn["id"], turn["redelivery"]) for turn in one.turns()]
        assert (first, set(again), last[0]) == (("m1", "0"), {("m1", "1")}, "m2")


@pytest.mark.both_databases
async def test_a_backup_of_a_running_peer_is_a_whole_store(nodes, vault, store_url, tmp_path):
    ada, lin = Outsider("ada").enrol(vault), await nodes.open("lin")
    await ada.tell(lin, "nul \0 and \uffff0", id="m1")
    path, options = tmp_path / "backup.db", {"env": {"MESH_STORE_URL": store_url}}
    assert "saved 1 messages" in cli("backup", path, "--vault", vault, **options).stdout
    assert "File exists" in cli("backup", path, "--vault", vault, status=1, **options).stderr
    assert path.stat().st_mode & 0o777 == 0o600

    (tmp_path / "restored").mkdir()
    shutil.copy(path, tmp_path / "restored/store.db")
    restored = await nodes.open("lin", store_url=None, state_path=tmp_path / "restored")
    assert await stored(restored) == await stored(lin)
    assert (await stored(restored))[0].body == "nul \0 and \uffff0"


async def test_a_sqlite_store_moves_to_postgres_once(nodes, vault, postgres):
    ada, lin, url = Outsider("ada").enrol(vault), await nodes.open("lin"), postgres.new_database()
    await ada.tell(lin, "tab\t nul\0", id="m1")
    before = await stored(lin)
    assert "stop them first" in cli("move-store", url, "--vault", vault, status=1).stderr
    await nodes.close(lin)
    assert "moved 1 messages" in cli("move-store", url, "--vault", vault).stdout
    assert "was moved to PostgreSQL" in cli("log", "--vault", vault, status=1).stderr

    lin = await nodes.open("lin", store_url=url)
    assert await stored(lin) == before
    answers = [await ada.tell(lin, "tab\t nul\0", id=id) for id in ("m1", "m2")]
    assert [answer.fields["status"] for answer in answers] == ["duplicate", "accepted"]


@pytest.mark.parametrize("url", ["postgresql://me:hunter2@127.0.0.1:9/db", "postgresql://me:hunter2@[bad/db"])
def test_errors_keep_the_password_to_themselves(vault, url):
    said = cli("init", "--name", "lin", "--vault", vault, env={"MESH_STORE_URL": url}, status=1).stderr
    assert "store_url" in said and "hunter2" not in said and said.count("\n") == 1
