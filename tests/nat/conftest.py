import os

import pytest

from tests.nat.internet import Internet


@pytest.fixture
def internet(fleet, monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("XDG_", "HERMES_", "SSL_CERT_")):
            monkeypatch.delenv(name)
    network = Internet(fleet)
    network.open()
    yield network
    network.close()
    for process in fleet.processes:
        assert "Traceback" not in process.output


@pytest.fixture
def hub(internet):
    machine = internet.server("hub")
    machine.serve("--name hub --host 0.0.0.0 --relay")
    return machine
