"""A store that a test can take down and bring back."""

import re
import socket
import threading
from contextlib import suppress


class Switch:
    """A TCP relay in front of Redis, which can take the store down without emptying it."""

    def __init__(self, url):
        self._target = ("127.0.0.1", int(re.search(r":(\d+)/", url)[1]))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._open = []
        self.is_on = True
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        threading.Thread(target=self._accept, daemon=True).start()

    def turn(self, on):
        self.is_on = on
        while self._open and not on:
            with suppress(OSError):
                self._open.pop().shutdown(socket.SHUT_RDWR)

    def close(self):
        self.turn(False)
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                if not self.is_on:
                    near.close()
                    continue
                far = socket.create_connection(self._target)
                self._open += [near, far]
                for pair in ((near, far), (far, near)):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, sink):
        with source, suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
