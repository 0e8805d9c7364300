"""Pairing, doctor and monitoring, as an operator uses them."""

import json
import time
from email.utils import formatdate
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.support.cli import cli
from tests.support.outsider import Outsider, http
from tests.support.processes import free_port

HARNESS = Path(__file__).parents[2] / "config/harness.yaml"


def doctor(*arguments, status):
    return {
        c["name"]: c for c in json.loads(cli("doctor", "--json", *arguments, status=status).stdout)["checks"]
    }


def test_two_vaults_pair_with_one_code_and_talk(fleet, tmp_path):
    ada, lin = fleet.peer("ada", vault=tmp_path / "a"), fleet.peer("lin", vault=tmp_path / "b")
    (code,) = ada.serve("--exec", "echo pong").run("invite").stdout.splitlines()
    assert lin.run("join", code, "--port", lin.port).stdout.startswith("paired with ada")
    assert lin.serve().run("send", "ada", "ping", "--wait", 60).stdout == "pong\n"
    found = doctor(*lin.identity, status=0)["peer ada"]["detail"]
    assert found == "reachable, knows our key, clocks agree; mail goes directly, sealed"

    assert "updated: lin" in cli("rotate-key", *ada.identity).stdout
    assert doctor(*ada.identity, status=0)["peer lin"]["ok"]
    assert len(ada.log(direction="in")) == 1


def test_doctor_names_each_fault_with_its_cure(fleet, vault, stub, tmp_path):
    ada, lin = fleet.peer("ada").launch(), fleet.peer("lin").launch()
    stranger = fleet.peer("stranger", vault=tmp_path / "elsewhere").serve()
    ada.ready(), lin.ready()
    Outsider("stranger").enrol(vault, stranger.url)
    Outsider("lin").enrol(vault, lin.url)
    Outsider("lost").enrol(vault, lin.url)
    Outsider("typo").enrol(vault, lin.url + "x")
    Outsider("down").enrol(vault, f"http://127.0.0.1:{free_port()}/")
    Outsider("late").enrol(vault, stub.url)
    stub.server.RequestHandlerClass.date_time_string = lambda _: formatdate(time.time() - 600, usegmt=True)
    stub.default = (401, {"status": "unauthorized"})
    Outsider("broken").enrol(vault)
    (vault / "mesh/agents/broken/identity.yaml").write_text("id: broken\n  name: [")
    (vault / "keys/ada.pem").chmod(0o644)

    failures = {name: check for name, check in doctor(*ada.identity, status=1).items() if not check["ok"]}
    expected = {
        "identity broken": ("identity.yaml: line 2", "correct the YAML"),
        "key": ("others can read it", "chmod 600"),
        "peer down": ("unreachable", "start it"),
        "peer late": ("behind ours", "NTP"),
        "peer lin": ("wrong key", "--replace-key"),
        "peer lost": ("wrong URL", "correct the url"),
        "peer stranger": ("does not accept our key", "must give ada the key MCow"),
        "peer typo": ("wrong URL", "correct the url"),
    }
    assert failures.keys() == expected.keys()
    for name, (cause, cure) in expected.items():
        assert cause in failures[name]["detail"] and cure in failures[name]["cure"]
    assert ada.log() == []
    assert "wrong key, it does not belong to" in doctor(*lin.identity, status=1)["key"]["detail"]


def test_doctor_reads_a_harness_yaml(tmp_path):
    config = tmp_path / "harness.yaml"
    config.write_text(HARNESS.read_text().replace("module: diploid_mesh\n", "module: other\n"))
    assert "our plugin is not loaded" in doctor("--config", config, status=1)["harness"]["detail"]


def test_health_metrics_and_json_logs(fleet, vault):
    bob, ada = (
        Outsider("bob").enrol(vault),
        fleet.peer("ada", log_format="JSON", token="s3cret-token").serve(),
    )
    origin = f"http://127.0.0.1:{ada.port}"
    bob.post(ada.url, "ada", "a private body", id="m1")
    Outsider("eve").post(ada.url, "ada", id="m2")

    assert (http.get(f"{origin}/healthz").json(), http.get(f"{origin}/metrics").status_code) == (
        {"status": "ok"},
        401,
    )
    text = http.get(f"{origin}/metrics", headers={"Authorization": "Bearer s3cret-token"}).text
    samples = {
        (s.name, *s.labels.values()): s.value for f in text_string_to_metric_families(text) for s in f.samples
    }
    for key in (
        ("mesh_requests_total", "202"),
        ("mesh_requests_total", "401"),
        ("mesh_inbox_messages", "bob"),
    ):
        assert samples[key] == 1
    lines = [json.loads(line) for line in ada.process.output.splitlines()]
    assert [(line["message_id"], line["peer"]) for line in lines if "peer" in line] == [
        ("m1", "bob"),
        ("m2", "eve"),
    ]
    assert "s3cret" not in ada.process.output and "private body" not in ada.process.output
