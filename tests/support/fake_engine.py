"""A scripted container engine, for what the real one cannot be made to do on demand."""

import base64
import json
import ssl
import struct
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import certifi

_HIJACKED = b"HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n"
FIRST_OUTPUT = b"first\n"


def _frame(data):
    return struct.pack(">BxxxL", 1, len(data)) + data


class _Handler(BaseHTTPRequestHandler):
    """Every command prints FIRST_OUTPUT in the same packet as the HTTP header, and then acts as `cat`."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def answer(self, value, status=200):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        if self.path.endswith("/version"):
            self.answer({"ApiVersion": "1.41", "Arch": "amd64"})
        elif "/containers/json" in self.path:
            self.answer([])
        elif "/exec/" in self.path:
            self.answer({"Running": False, "ExitCode": 0})
        else:
            self.answer({"Id": "sha256:pulled", "Architecture": "amd64", "Config": {}})

    def do_DELETE(self):
        self.answer({})

    def do_POST(self):
        request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path.endswith("/exec"):
            self.server.has_input = json.loads(request)["AttachStdin"]
            self.answer({"Id": "process"})
        elif "/attach?" in self.path:
            self.wfile.write(_HIJACKED)
        elif "/containers/" in self.path:
            self.answer({"Id": "container"})
        elif self.path.endswith("/start"):
            self.wfile.write(_HIJACKED + _frame(FIRST_OUTPUT))
            while self.server.has_input and (data := self.rfile.read1(1 << 15)):
                self.wfile.write(_frame(data))
            self.wfile.write(_frame(b"last\n"))
            self.close_connection = True
        else:
            self.pull(json.loads(base64.urlsafe_b64decode(self.headers["X-Registry-Auth"])).get("Password"))

    def pull(self, password):
        """As registries do, it refuses a wrong password even for a public image."""
        self.server.passwords.append(password)
        if password == "right" or (password is None and "private" not in self.path):
            self.answer({"status": "Downloaded"})
        else:
            self.answer({"message": "incorrect password" if password else "access denied"}, 500)


@contextmanager
def fake_engine(monkeypatch, certificates=None):
    """Points DOCKER_HOST at it. Given a folder for certificates, it speaks TLS."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.passwords = []
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        if certificates:
            server.socket = _tls(certificates).wrap_socket(server.socket, server_side=True)
            monkeypatch.setenv("DOCKER_TLS_VERIFY", "1")
            monkeypatch.setenv("REQUESTS_CA_BUNDLE", certifi.where())  # It must not displace the engine's.
            monkeypatch.setenv("DOCKER_CERT_PATH", str(certificates))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def _tls(folder):
    """One self-signed certificate serves as the authority's, the engine's and the client's."""
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=engine -keyout key.pem -out cert.pem"
    address = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *address], cwd=folder, check=True, capture_output=True)
    (folder / "ca.pem").symlink_to("cert.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    context.options |= ssl.OP_IGNORE_UNEXPECTED_EOF  # Go's TLS, which Docker uses, takes it as the end too.
    return context
