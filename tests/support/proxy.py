"""A loopback TCP proxy that simulates network faults, or acts as a load balancer."""

import asyncio
import contextlib
import enum
import threading

_LISTEN_BACKLOG = 1000
_READ_SIZE_BYTES = 2**16


class _AcceptPolicy(enum.Enum):
    """What happens to a new connection."""

    FORWARD = enum.auto()
    REFUSE = enum.auto()
    BLACKHOLE = enum.auto()


class Proxy:
    """Forwards each new connection to the port that `choose_port()` returns.

    Attributes:
        port: The port that the proxy listens on.
        should_drop_reply: Called with data from the server. A true result closes the connection instead.
        on_request: Called with the data that is forwarded to the server.
        latency_seconds: The delay in each direction.
    """

    def __init__(self, choose_port):
        self.should_drop_reply = lambda data: False
        self.on_request = lambda data: None
        self.latency_seconds = 0
        self._choose_port = choose_port
        self._accept_policy = _AcceptPolicy.FORWARD
        self._writers = set()
        self._blackholed_writers = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._server = self._run_on_loop(
            asyncio.start_server(self._handle_connection, "127.0.0.1", 0, backlog=_LISTEN_BACKLOG)
        )
        self.port = self._server.sockets[0].getsockname()[1]

    def drop_connections(self):
        """Abort every connection, and refuse new ones until `resume_forwarding`."""
        self._accept_policy = _AcceptPolicy.REFUSE
        self._loop.call_soon_threadsafe(self._abort_transports)

    def blackhole_connections(self, include_new=False):
        """Discard all further data on the open connections, without closing them.

        With `include_new`, the same applies to connections that are opened before `resume_forwarding`.
        """
        self._accept_policy = _AcceptPolicy.BLACKHOLE if include_new else _AcceptPolicy.FORWARD
        self._blackholed_writers |= self._writers

    def resume_forwarding(self):
        """Forward new connections again. Blackholed connections stay blackholed."""
        self._accept_policy = _AcceptPolicy.FORWARD

    def close(self):
        self._run_on_loop(self._stop_server())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run_on_loop(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def _abort_transports(self):
        for writer in list(self._writers):
            writer.transport.abort()

    async def _stop_server(self):
        self._server.close()
        connection_tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in connection_tasks:
            task.cancel()
        await asyncio.gather(*connection_tasks, return_exceptions=True)

    async def _handle_connection(self, client_reader, client_writer):
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(client_writer):
            if self._accept_policy is _AcceptPolicy.REFUSE:
                return
            server_reader, server_writer = await asyncio.open_connection("127.0.0.1", self._choose_port())
            writers = {client_writer, server_writer}
            self._writers |= writers
            if self._accept_policy is not _AcceptPolicy.FORWARD:
                self._blackholed_writers |= writers
            try:
                await asyncio.gather(
                    self._forward_data(client_reader, server_writer, is_reply=False),
                    self._forward_data(server_reader, client_writer, is_reply=True),
                )
            finally:
                self._writers -= writers
                server_writer.close()

    async def _forward_data(self, reader, writer, *, is_reply):
        with contextlib.suppress(OSError):
            while data := await reader.read(_READ_SIZE_BYTES):
                if is_reply and self.should_drop_reply(data):
                    break
                if self.latency_seconds:
                    await asyncio.sleep(self.latency_seconds)
                if writer in self._blackholed_writers:
                    continue
                if not is_reply:
                    self.on_request(data)
                writer.write(data)
                await writer.drain()
        # A blackholed client must not learn that the server has closed its end.
        if not (is_reply and writer in self._blackholed_writers):
            writer.close()
