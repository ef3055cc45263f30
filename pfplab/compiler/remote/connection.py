"""Reaching an RPC server. TVM's client can wait for ever, so every wait here has a limit."""

import contextlib
import socket
import struct
import sys
import threading
import time
import weakref
from collections.abc import Iterator, MutableMapping
from concurrent.futures import Future
from typing import Any, ClassVar, NamedTuple

from pfplab.errors import InputError, PfpError, UnavailableError

_POLL_SECONDS = 0.05


class Endpoint(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: object, what: str) -> "Endpoint":
        host, _, port = text.strip().rpartition(":") if isinstance(text, str) else ("", "", "")
        if not host or not port.isdecimal() or len(port) > 5 or not 0 < int(port) < 1 << 16:
            raise InputError(f'{what} must be a host and a port, such as "raspberrypi:9090", but is {text!r}.')
        return cls(host.strip("[]"), int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Session:
    """An open socket to the server. What was sent to the board is lost when it closes.

    Attributes
    ----------
    rpc : tvm.rpc.RPCSession
    held : weakref.WeakKeyDictionary
        For each local object, its counterpart on the board.
    """

    def __init__(self, address: Endpoint, key: str, timeout: float) -> None:
        from tvm import rpc

        # IPv4 comes first, because that is where a server listens by default.
        peer = min(socket.getaddrinfo(*address, type=socket.SOCK_STREAM))[4][:2]
        earlier, result = _sockets(peer), Future[Any]()

        def connect() -> None:
            try:
                result.set_result(rpc.connect(*peer, key))
            except Exception as error:
                result.set_exception(error)

        threading.Thread(target=connect, daemon=True).start()
        try:
            self.rpc = result.result(timeout)
        except BaseException:
            for descriptor, _ in _sockets(peer) - earlier:
                _hang_up(socket.socket(fileno=socket.dup(descriptor)))  # which ends the thread
            raise
        ((descriptor, _),) = _sockets(peer) - earlier
        self._socket = socket.socket(fileno=socket.dup(descriptor))
        self._socket.setblocking(True)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.held: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self.close = weakref.finalize(self, _hang_up, self._socket)

    def limit(self, timeout: float) -> None:
        """Make TVM fail once the board has been silent for `timeout` seconds."""
        interval = struct.pack("ll", *divmod(round(timeout * 1e6), 10**6))
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            self._socket.setsockopt(socket.SOL_SOCKET, option, interval)


class Connection:
    """The connection to one board. It opens a `Session` when it is used, and again after a failure."""

    _all: ClassVar[MutableMapping[tuple[Endpoint, str, bool], "Connection"]] = weakref.WeakValueDictionary()

    def __init__(self, address: Endpoint, key: str, tracked: bool) -> None:
        self._address, self._key, self._tracked = address, key, tracked
        self._session: Session | None = None
        self._lock = threading.RLock()

    @classmethod
    def shared(cls, address: Endpoint, key: str, tracked: bool) -> "Connection":
        """A server takes one client at a time, so a notebook cell that runs twice must reuse the connection."""
        return cls._all.setdefault((address, key, tracked), cls(address, key, tracked))

    @contextlib.contextmanager
    def session(self, timeout: float) -> Iterator[Session]:
        """The session, for one caller at a time. Whatever TVM raises inside becomes a `PfpError`."""
        with self._lock:
            session = self._session = self._session or self._connect(timeout)
            session.limit(timeout)
            try:
                yield session
            except BaseException as error:
                self.close()  # a reply may be under way, which the next call would take for its own
                if isinstance(error, PfpError) or not isinstance(error, Exception):
                    raise
                raise UnavailableError(
                    f"Lost {self}: it dropped the connection, failed, or was silent for {timeout:g} s. Check that its "
                    f"server runs and that the target suits its CPU, or raise the timeout. TVM says: {last_line(error)}"
                ) from error

    def close(self) -> None:
        """Free the board for others."""
        with self._lock:
            session, self._session = self._session, None
            if session:
                session.close()

    def _connect(self, timeout: float) -> Session:
        if sys.platform == "win32":  # it does not tell a socket's descriptor, without which no wait can be limited
            raise UnavailableError("A board cannot be reached from Windows. Use WSL, or copy an export to the board.")
        address, key = self._request(timeout) if self._tracked else (self._address, self._key)
        try:
            return Session(address, key, timeout)
        except Exception as error:
            raise UnavailableError(
                f"Cannot reach the board at {address}: {_cause(error, timeout)}. Check the address and the key, "
                "and that its RPC server runs and serves nobody else."
            ) from error

    def _request(self, timeout: float) -> tuple[Endpoint, str]:
        """Ask the tracker for a free board."""
        from tvm.rpc import base

        def ask(*message: Any) -> Any:
            base.sendjson(tracker, message)
            code, answer = base.recvjson(tracker)
            if code != base.TrackerCode.SUCCESS:
                raise ValueError("it refused the request")
            return answer

        magic, end = struct.pack("<i", base.RPC_TRACKER_MAGIC), time.monotonic() + timeout
        try:
            with socket.create_connection(self._address, timeout) as tracker:
                tracker.sendall(magic)
                if base.recvall(tracker, len(magic)) != magic:
                    raise ValueError("it is no TVM tracker")
                # A request would stay in the queue after we give up, so none is made until a board is free.
                while True:
                    summary = ask(base.TrackerCode.SUMMARY)
                    if summary["queue_info"].get(self._key, {}).get("free"):
                        host, port, key = ask(base.TrackerCode.REQUEST, self._key, "", 1)
                        return Endpoint(host, port), key
                    keys = sorted({server["key"].removeprefix("server:") for server in summary["server_info"]})
                    if self._key not in keys:
                        known = ", ".join(map(repr, keys)) or "none"
                        raise UnavailableError(
                            f"The tracker at {self._address} has no board with the key {self._key!r}. It has: {known}."
                        )
                    if time.monotonic() > end:
                        raise UnavailableError(f"No answer or no free turn from {self} in {timeout:g} s. Try later.")
                    time.sleep(_POLL_SECONDS)
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise UnavailableError(
                f"Cannot reach the tracker at {self._address}: {_cause(error, timeout)}. "
                "Check the address, and that the tracker runs."
            ) from error

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection.shared, (self._address, self._key, self._tracked)

    def __str__(self) -> str:
        which = f"{self._key!r} of the tracker " * self._tracked
        return f"the board {which}at {self._address}"


def last_line(error: BaseException) -> str:
    """The last line of one of TVM's errors."""
    return (str(error).strip() or type(error).__name__).splitlines()[-1].strip()[-300:]


def _cause(error: Exception, timeout: float) -> str:
    return f"no answer in {timeout:g} s" if isinstance(error, TimeoutError) else last_line(error).rstrip(".")


def _sockets(peer: tuple[Any, ...]) -> set[tuple[int, int]]:
    """The descriptor and port of this process's connections to `peer`. TVM does not expose its socket."""
    import psutil

    return {(c.fd, c.laddr.port) for c in psutil.Process().net_connections("tcp") if tuple(c.raddr) == peer}


def _hang_up(connection: socket.socket) -> None:
    with connection, contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
