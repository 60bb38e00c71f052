"""Allocates loopback TCP ports."""

import socket


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
