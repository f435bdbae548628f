"""Adapts Paramiko's transport: its choice of ciphers and keys, and two races that it has with sshd."""

import threading
from collections.abc import Sequence
from typing import Any, cast

import paramiko
from paramiko.common import cMSG_CHANNEL_CLOSE
from paramiko.packet import Packetizer

from crossprof.board.link.ssh.host_keys import HostKeyPolicy

_WINDOW = 16 * 2**20


class _Listener(Packetizer):
    """Notes whenever a message arrives, so that a silent server can be told from a live one."""

    # Paramiko deadlocks if a channel closes during a change of keys that it began, so the server begins them.
    REKEY_BYTES = REKEY_PACKETS = 2**63

    heard = True

    def read_message(self) -> tuple[int, paramiko.Message]:
        message = super().read_message()
        self.heard = True
        return message


class _ChannelSender:
    """Stands between one channel and the transport, and sends nothing after the channel's close.

    Paramiko lets a close overtake input that another thread is about to send. sshd then hangs up, or hands
    that input to the next channel that gets the same number.
    """

    def __init__(self, transport: paramiko.Transport) -> None:
        self._transport = transport
        self._sending = threading.Lock()
        self._closed = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def _send_user_message(self, message: paramiko.Message) -> None:
        with self._sending:
            if not self._closed:
                self._closed = message.asbytes().startswith(cMSG_CHANNEL_CLOSE)
                self._transport._send_user_message(message)  # type: ignore[attr-defined]


class Transport(paramiko.Transport):
    """A transport that prefers quick ciphers, and the kinds of host key that we could recognise."""

    packetizer: _Listener

    def __init__(self, policy: HostKeyPolicy, sock: Any, **options: Any) -> None:
        super().__init__(sock, default_window_size=_WINDOW, packetizer_class=_Listener, **options)
        self._policy = policy
        choices = self.get_security_options()
        # The GCM ciphers go first, because they are the quickest.
        choices.ciphers = sorted(choices.ciphers, key=lambda cipher: "gcm" not in cipher)

    @property
    def preferred_keys(self) -> Sequence[str]:
        return sorted(super().preferred_keys, key=self._policy.rank)

    def open_shared_session(self) -> paramiko.Channel:
        """Open a session that one thread may write to while another closes it."""
        session = self.open_session()
        session.transport = cast(paramiko.Transport, _ChannelSender(self))
        return session
