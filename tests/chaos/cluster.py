"""A database server, and the proxies through which every client reaches it. On PostgreSQL, a replica can replace it."""

import time
from functools import partial

from support.mysql import MysqlServer
from support.postgres import PostgresServer
from support.proxy import Proxy

PRODUCER = "producer"
CLAIM_REQUEST_MARKERS = (b"stoker.complete_and_claim(", b"/* claim */")  # PostgreSQL's and MySQL's.


class Cluster:
    """A client is a worker's index, or `PRODUCER`."""

    def __init__(self, store, worker_count, timeline):
        if store == "mysql":
            self.primary = MysqlServer("innodb_buffer_pool_size=256M", "innodb_log_file_size=96M", durable=True)
        else:
            self.primary = PostgresServer("wal_keep_size=256MB", durable=True)
        self.database = self.primary.create_database().rpartition("/")[2]
        clients = [*range(worker_count), PRODUCER]
        self.ports = dict.fromkeys(clients, self.primary.port)  # A client with no port has no route.
        self.proxies = {client: Proxy(partial(self._get_port, client)) for client in clients}
        for index in range(worker_count):
            self.proxies[index].on_request = partial(record_claim_request, timeline.claim_request_times[index])

    def get_url(self, client):
        return self.primary.get_url(self.database, self.proxies[client].port)

    def reset_connections(self):
        """End the sessions of silenced connections, which could keep a row locked for another minute."""
        for proxy in self.proxies.values():
            proxy.drop_connections()
        time.sleep(0.1)
        for proxy in self.proxies.values():
            proxy.resume_forwarding()

    def close(self):
        for proxy in self.proxies.values():
            proxy.close()
        self.primary.close()

    def _get_port(self, client):
        if (port := self.ports.get(client)) is None:
            raise ConnectionRefusedError
        return port


def record_claim_request(claim_request_times, request):
    if any(marker in request for marker in CLAIM_REQUEST_MARKERS):
        claim_request_times.append(time.monotonic())
