"""Collecting mail through what stands between a laptop and its relay."""

from pathlib import Path

from tests.nat.internet import ASK, HOME_ROUTER
from tests.support.tls import self_signed
from tests.support.waiting import until

SHOUT = '--exec "tr a-z A-Z"'
NGINX_CONF = Path(__file__).parents[2] / "config/nginx.conf"


def test_a_laptop_whose_only_way_out_is_a_proxy(internet, hub):
    bob = internet.laptop("bob", is_routed=False)
    (bob.router.home / "proxy.conf").write_text(f"Listen {HOME_ROUTER}\nPort 3128\n")
    proxy = bob.router.start("tinyproxy", "-d", "-c", "proxy.conf")
    proxy.says("Accepting connections")
    bob.env["HTTP_PROXY"] = f"http://{HOME_ROUTER}:3128"

    bob.run(f"join {hub.invite()} --name bob")
    bob.serve(SHOUT)
    assert "HELLO" in hub.run("send bob hello --wait 60")
    assert f"POST http://{hub.address}:" in proxy.output


def start_nginx(machine, certificate, key):
    """With the file that we ship, our certificate and a second replica."""
    site = NGINX_CONF.read_text()
    site = site.replace("/etc/ssl/ada.example.org/fullchain.pem", str(certificate))
    site = site.replace("/etc/ssl/ada.example.org/privkey.pem", str(key))
    site = site.replace("server 127.0.0.1:8123;", "server 127.0.0.1:8123; server 127.0.0.1:8124;")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    folders = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (machine.home / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; error_log stderr notice; events {}\n"
        f"http {{ access_log off; {folders}\n{site}}}"
    )
    nginx = machine.start("nginx", "-e", "stderr", "-p", machine.home, "-c", "nginx.conf")
    nginx.wait_for((machine.home / "nginx.pid").exists)


def test_a_relay_of_two_replicas_behind_nginx_outlives_one(internet, postgres, tmp_path):
    hub, bob, ann = internet.server("hub"), internet.laptop("bob"), internet.laptop("ann")
    certificate, key, _ = self_signed(tmp_path, hub.address)
    hub.env["MESH_STORE_URL"] = postgres.by_socket(postgres.new_database())
    first = hub.serve(f"--name hub --relay --port 8123 --url https://{hub.address}")
    hub.serve(f"--name hub --relay --port 8124 --url https://{hub.address}")
    start_nginx(hub, certificate, key)
    code = hub.invite()
    for laptop in (bob, ann):
        laptop.env["SSL_CERT_FILE"] = str(certificate)
        laptop.run(f"join {code} --name {laptop.name}")
    bob.serve(SHOUT)
    until(lambda: bob.identity("ann"))

    # The largest kind of message must fit nginx's limit once it is sealed.
    (ann.home / "long").write_text("both " * 200_000)
    ask = "import sys; sys.argv[3] = open('long').read()" + ASK
    assert "BOTH " * 1000 in ann.python(ask, "ann", "bob", "")
    first.kill()
    assert "ONE LEFT" in ann.run("send bob 'one left' --wait 60")
