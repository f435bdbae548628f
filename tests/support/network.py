"""A loopback relay that plays a bad network: slow, cut, or silently stalled."""

import math
import queue
import socket
import threading
import time
from contextlib import suppress


def _background(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


class Relay:
    """Forwards to a loopback port. `round_trip`, in seconds, and `bytes_until_cut` may be set at any time."""

    def __init__(self, target, round_trip=0.0):
        self.round_trip = round_trip
        self.bytes_until_cut = math.inf
        self.connections = 0
        self._target = target
        self._sockets = []
        self._refusing = False
        self._flowing = threading.Event()
        self._flowing.set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        _background(self._accept)

    def cut(self, *, for_good=False):
        """Drop every connection. Later ones work, unless it is for good (until `resume`)."""
        self._refusing = for_good
        while self._sockets:
            with self._sockets.pop() as end, suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def stall(self):
        """Keep connections open, and move nothing until `resume`."""
        self._flowing.clear()

    def resume(self):
        self._refusing = False
        self._flowing.set()

    def reset(self):
        """Become a good network again, so that one test's faults do not reach the next."""
        self.round_trip = 0
        self.bytes_until_cut = math.inf
        self.resume()

    def close(self):
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self.cut()
        self.resume()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                if self._refusing:
                    near.close()
                    continue
                far = socket.create_connection(("127.0.0.1", self._target))
                self.connections += 1
                self._sockets += [near, far]
                for source, sink in ((near, far), (far, near)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                    in_flight = queue.SimpleQueue()
                    _background(self._receive, source, in_flight)
                    _background(self._deliver, sink, in_flight)

    def _receive(self, source, in_flight):
        with suppress(OSError):
            while self._flowing.wait() and (data := source.recv(1 << 18)):
                in_flight.put((time.monotonic() + self.round_trip / 2, data))
        in_flight.put(None)

    def _deliver(self, sink, in_flight):
        with suppress(OSError):
            for due, data in iter(in_flight.get, None):
                time.sleep(max(0, due - time.monotonic()))
                self._flowing.wait()
                sink.sendall(data)
                self.bytes_until_cut -= len(data)
                if self.bytes_until_cut <= 0:
                    self.bytes_until_cut = math.inf
                    self.cut()
            self._flowing.wait()
            sink.shutdown(socket.SHUT_WR)
