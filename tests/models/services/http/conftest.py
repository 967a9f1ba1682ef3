import socket

import pytest


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """No library may look up another host. Any that tries is stopped, and fails the test."""
    others, look_up = [], socket.getaddrinfo

    def guarded(host, *args, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            others.append(host)
            raise socket.gaierror
        return look_up(host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setenv("no_proxy", "*")
    yield
    assert not others
