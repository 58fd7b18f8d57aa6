"""No secret stands on a command line, or crosses a network unencrypted."""

import socket
from pathlib import Path

import httpx
import pytest

from opgauge import BadInput, Client
from opgauge.service.settings import Settings
from tests.support.commands import opgauge, started


@pytest.mark.parametrize(
    ("words", "variable"),
    [
        ("worker --server http://127.0.0.1:1 --token hunter2", "OPGAUGE_TOKEN_FILE"),
        ("serve --broker amqp://lab:hunter2@127.0.0.1:1/", "OPGAUGE_BROKER_FILE"),
        ("serve --database postgresql://lab:hunter2@127.0.0.1:1/x", "OPGAUGE_DATABASE_FILE"),
        ("serve --database postgresql://127.0.0.1:1/x?password=hunter2", "OPGAUGE_DATABASE_FILE"),
    ],
)
def test_a_daemon_takes_no_secret_as_a_flag(words, variable):
    ran = opgauge(*words.split())
    assert (ran.status, variable in ran.err, "hunter2" in ran.err) == (2, True, False)


def test_a_commands_token_leaves_the_list_of_processes():
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        with started("jobs", "--server", url, "--token=hunter2") as command:
            with server.accept()[0] as connection:
                assert b"Bearer hunter2" in connection.recv(4096)
            assert "--token=*******" in Path(f"/proc/{command.pid}/cmdline").read_text()


def test_a_secret_comes_from_a_file(tmp_path, monkeypatch):
    (tmp_path / "broker").write_text("\ufeffamqp://lab:hunter2@broker/\r\n")
    monkeypatch.setenv("OPGAUGE_BROKER_FILE", str(tmp_path / "broker"))
    assert Settings().broker == "amqp://lab:hunter2@broker/"
    ran = opgauge("jobs", OPGAUGE_TOKEN_FILE=str(tmp_path / "absent"))
    assert (ran.status, "OPGAUGE_TOKEN_FILE" in ran.err) == (2, True)


def test_a_token_goes_unencrypted_to_another_host_only_when_told(monkeypatch):
    answers = httpx.MockTransport(lambda _: httpx.Response(200, json={"items": [], "next": None}))

    def devices(url, token="hunter2"):
        return Client(httpx.Client(transport=answers, base_url=url), token).devices()

    with pytest.raises(BadInput, match="unencrypted"):
        devices("http://lab.invalid")
    assert devices("https://lab.invalid") == devices("http://lab.invalid", None) == []
    assert devices("http://localhost") == devices("http://[::1]") == []
    monkeypatch.setenv("OPGAUGE_ALLOW_PLAIN_HTTP", "true")
    assert devices("http://lab.invalid") == []


@pytest.mark.parametrize("flag", ["--tls-cert", "--tls-key"])
def test_serve_names_a_bad_certificate(tmp_path, flag):
    (tmp_path / "text").write_text("words")
    ran = opgauge("serve", flag, tmp_path / "text", OPGAUGE_BROKER="amqp://127.0.0.1:1/")
    assert (ran.status, ran.err.startswith(f"error: {flag}")) == (2, True)
