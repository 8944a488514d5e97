"""Messages between the server and a worker process, over a socket: Lambda has no shared memory.

They are pickled, which is safe because both ends run the same trusted code and a body is only ever bytes inside them.
"""

import pickle
import socket
from typing import Any, NamedTuple

from emberlet.core.messages import Reply

ACK = b"!"  # from the worker: it has received the requests, and is about to run them
RESTORED = "restored"  # from the server, in place of requests: both were restored from a snapshot
LOG_MARK = "\x1e"  # begins a line of the worker's stderr that holds a log record

_LENGTH_BYTES = 8


class Chunk(NamedTuple):
    """Part of a streamed reply. The worker then waits to hear whether to go on."""

    request: int  # its place in the batch
    reply: Reply


class Channel:
    """Every method raises OSError once the other end has gone, and TimeoutError past the socket's timeout."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection

    def send(self, message: Any) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self.socket.sendall(len(data).to_bytes(_LENGTH_BYTES) + data)

    def receive(self) -> Any:
        return pickle.loads(self.read(int.from_bytes(self.read(_LENGTH_BYTES))))

    def read(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            if not (count := self.socket.recv_into(rest)):
                raise ConnectionResetError("the other end has gone")
            rest = rest[count:]
        return data
