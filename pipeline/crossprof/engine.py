"""The container engine. Data moves as streams and lives in volumes, so the engine need not see our disk."""

import io
import json
import os
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any, Self

import docker
from docker.errors import APIError, DockerException, NotFound
from docker.utils.socket import STDOUT, frames_iter
from urllib3.exceptions import HTTPError

from crossprof.findings import BuildError

LABEL = "crossprof"  # on every container, volume and image that we make
NETWORK_VARIABLE = "CROSSPROF_DOCKER_NETWORK"

OnLine = Callable[[str], object]

_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
_PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_CALL_SECONDS = 600
_LONGEST_LINE = 1 << 20
_ABANDONED_SECONDS = 60

# Every container's first process only waits for its input to close, which the kernel does for us even
# after SIGKILL. The engine then ends and removes the container. The shell stays, to reap orphans.
_LIFELINE = ["/bin/sh", "-c", "cat >/dev/null; exit"]


def _ignore(line: str) -> None:
    pass


class Refused(BuildError):
    """The engine answered, but could not pull, import or build an image."""

    def __init__(self, reason: str, output: Iterable[str] = ()) -> None:
        self.reason, self.output = reason.strip(), tuple(output)
        super().__init__("image-failed", self.reason, None, stage="build")


@dataclass(frozen=True)
class Image:
    id: str
    machine: str
    labels: Mapping[str, str]


@contextmanager
def _translated(endpoint: str) -> Iterator[None]:
    try:
        yield
    except APIError as error:
        raise BuildError(
            "engine-failed",
            f"Docker at {endpoint} refused: {error.explanation}",
            "Check its state and free space with `docker info` and `docker system df`.",
            stage="build",
        ) from error
    except (DockerException, HTTPError, OSError) as error:
        cause = _root(error)
        if isinstance(cause, PermissionError):
            fix = 'Join its group with `sudo usermod -aG docker "$USER"`, and log in again.'
        else:
            fix = "Install or start Docker, and check that `docker info` works."
        raise BuildError(
            "no-engine",
            f"Cannot talk to Docker at {endpoint}: {getattr(cause, 'strerror', None) or cause}",
            f"{fix} DOCKER_HOST or `docker context use` selects another engine; "
            'toolchain = "host" builds without one.',
            stage="build",
        ) from error


def _root(error: BaseException) -> BaseException:
    """The system's own error, from under the SDK's three layers of wrapping."""
    while not getattr(error, "errno", None) and (inner := error.__cause__ or error.__context__):
        if not isinstance(inner, OSError | HTTPError):
            break
        error = inner
    return error


def _proxies() -> dict[str, str]:
    return {name: os.environ[name] for name in _PROXIES if name in os.environ}


def _socket(stream: Any) -> socket.socket:
    """The connection under one of the SDK's attached streams, with no time limit."""
    raw: socket.socket = getattr(stream, "_sock", stream)
    raw.settimeout(None)
    return raw


def _hang_up(stream: Any) -> None:
    _socket(stream).close()
    stream._response.close()


class _Lines:
    """Cuts a stream of bytes into lines of bounded length."""

    def __init__(self, on_line: OnLine) -> None:
        self._on_line = on_line
        self._rest = b""

    def write(self, data: bytes) -> None:
        *lines, self._rest = (self._rest + data).split(b"\n")
        for line in lines:
            self._on_line(line.decode(errors="replace"))
        if len(self._rest) > _LONGEST_LINE:
            self.close()

    def close(self) -> None:
        if self._rest:
            self.write(b"\n")


class Container:
    """A running container, which does nothing but the commands given to it."""

    def __init__(self, api: docker.APIClient, endpoint: str, name: str) -> None:
        self._api = api
        self._endpoint = endpoint
        self.id = name

    def run(
        self,
        command: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        stdin: IO[bytes] | None = None,
        stdout: IO[bytes] | None = None,
        on_line: OnLine = _ignore,
        timeout: float | None = None,
    ) -> int:
        """Run a command as root, and return its exit status. Running out of time ends the container.

        `on_line` gets standard error, and standard output unless `stdout` takes it.
        """
        with _translated(self._endpoint):
            process = self._api.exec_create(
                self.id, list(command), stdin=bool(stdin), environment=dict(env or {}), workdir=cwd, user="0"
            )["Id"]
            stream = self._api.exec_start(process, socket=True)
        failures: list[Exception] = []
        feeder = threading.Thread(target=self._feed, args=(stdin, _socket(stream), failures), daemon=True)
        deadline = threading.Timer(timeout or threading.TIMEOUT_MAX, self._expire, (timeout, failures))
        deadline.daemon = True
        try:
            feeder.start()
            deadline.start()
            with closing(_Lines(on_line)) as out, closing(_Lines(on_line)) as err:
                for channel, data in self._frames(stream):
                    ((stdout or out) if channel == STDOUT else err).write(data)
        finally:
            deadline.cancel()
            _hang_up(stream)
        if failures:
            raise failures[0]
        return self._exit_status(process)

    def port(self, inner: int) -> int:
        """Where on loopback a published port is."""
        with _translated(self._endpoint):
            return int(self._api.port(self.id, inner)[0]["HostPort"])

    def remove(self) -> None:
        """Failing here must not hide why we are leaving, and the lifeline removes the container anyway."""
        with suppress(DockerException, OSError):
            try:
                self._api.remove_container(self.id, force=True, v=True)
            except APIError:  # the engine's own removal came first
                self._api.wait(self.id, condition="removed", timeout=_ABANDONED_SECONDS)

    def _frames(self, stream: Any) -> Iterator[tuple[int, bytes]]:
        # The engine resets the connection when a command ends without reading all of its input.
        with _translated(self._endpoint), suppress(ConnectionResetError):
            yield from frames_iter(stream, tty=False)  # type: ignore[no-untyped-call]

    def _feed(self, stdin: IO[bytes] | None, connection: socket.socket, failures: list[Exception]) -> None:
        if stdin is None:
            return
        try:
            while chunk := stdin.read(1 << 20):
                try:
                    connection.sendall(chunk)
                except OSError:
                    return  # the command has ended, and its status tells the rest
        except Exception as error:
            failures.append(error)
        with suppress(OSError):
            connection.shutdown(socket.SHUT_WR)

    def _expire(self, timeout: float, failures: list[Exception]) -> None:
        message = f"A command in the container was stopped after {timeout:g} s."
        failures.append(BuildError("timed-out", message, "Raise `timeout` under [build].", stage="build"))
        self.remove()

    def _exit_status(self, process: str) -> int:
        with _translated(self._endpoint):
            try:
                while (state := self._api.exec_inspect(process))["Running"]:
                    time.sleep(0.01)
            except NotFound:  # somebody removed the container, which kills what runs in it
                return 137
        return int(state["ExitCode"])


class Engine:
    def __init__(self, api: docker.APIClient, endpoint: str, machine: str) -> None:
        self._api = api
        self.endpoint = endpoint
        self.machine = machine

    @classmethod
    def connect(cls) -> Self:
        with _translated("its current context"):
            context = docker.ContextAPI.get_context(os.environ.get("DOCKER_CONTEXT"))
        endpoint = os.environ.get("DOCKER_HOST") or (context and context.Host) or "its default socket"
        with _translated(endpoint):
            api = docker.from_env(timeout=_CALL_SECONDS).api
            architecture = api.version()["Arch"]
        return cls(api, endpoint, _MACHINES.get(architecture, architecture))

    @contextmanager
    def container(
        self,
        image: str,
        *,
        volumes: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        network: bool = False,
        ports: Collection[int] = (),
        hostname: str | None = None,
        host_config: Mapping[str, object] | None = None,
    ) -> Iterator[Container]:
        """A container that is removed whatever happens to us.

        `volumes` maps names to mount points ("/path" or "/path:ro"), and makes those that are missing.
        `ports` are published on loopback. `host_config` adds fields in the engine's own terms.
        """
        for name in volumes or {}:
            self.volume(name)
        mode = "bridge" if ports else os.environ.get(NETWORK_VARIABLE, "default") if network else "none"
        with _translated(self.endpoint):
            self._remove_abandoned()
            config = self._api.create_host_config(
                auto_remove=True,
                binds=[f"{name}:{mount}" for name, mount in (volumes or {}).items()],
                network_mode=mode,
                port_bindings=dict.fromkeys(ports, ("127.0.0.1",)),
            )
            config.update(host_config or {})
            created = self._api.create_container(
                image,
                entrypoint=_LIFELINE,
                stdin_open=True,
                environment={**(_proxies() if network else {}), **(env or {})},
                hostname=hostname,
                ports=list(ports),
                labels={LABEL: ""},
                host_config=config,
            )
        container = Container(self._api, self.endpoint, created["Id"])
        lifeline = None
        try:
            with _translated(self.endpoint):
                lifeline = self._api.attach_socket(container.id, {"stdin": 1, "stdout": 1, "stream": 1})
                self._api.start(container.id)
            yield container
        finally:
            container.remove()
            if lifeline:
                _hang_up(lifeline)

    def run(
        self,
        image: str,
        command: Sequence[str],
        *,
        volumes: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        stdin: IO[bytes] | None = None,
        stdout: IO[bytes] | None = None,
        on_line: OnLine = _ignore,
        network: bool = False,
        timeout: float | None = None,
    ) -> int:
        """One command in a container of its own."""
        with self.container(image, volumes=volumes, env=env, network=network) as container:
            return container.run(command, stdin=stdin, stdout=stdout, on_line=on_line, timeout=timeout)

    def _remove_abandoned(self) -> None:
        """A container has no lifeline for the instant between its creation and its start."""
        for found in self._api.containers(all=True, filters={"label": LABEL, "status": "created"}):
            if found["Created"] < time.time() - _ABANDONED_SECONDS:
                with suppress(APIError):
                    self._api.remove_container(found["Id"], v=True)

    def image(self, name: str) -> Image | None:
        """The image of this name or id, if the engine has it. Asks no registry."""
        with _translated(self.endpoint):
            try:
                found = self._api.inspect_image(name)  # type: ignore[no-untyped-call]
            except NotFound:
                return None
        machine = _MACHINES.get(found["Architecture"], found["Architecture"])
        return Image(found["Id"], machine, found["Config"].get("Labels") or {})

    def pull(self, name: str) -> Image:
        return self._make(name, lambda: self._api.pull(name, stream=True, decode=True), _ignore)

    def import_image(self, tag: str, root: IO[bytes], labels: Mapping[str, str]) -> Image:
        """Make an image of a tar archive of a root file system."""
        changes = [f"LABEL {name}={json.dumps(value)}" for name, value in {LABEL: "", **labels}.items()]

        def records() -> Iterable[Any]:
            answer = self._api.import_image_from_data(root, repository=tag, changes=changes)
            return map(json.loads, io.StringIO(answer))

        return self._make(tag, records, _ignore)

    def build(self, tag: str, context: IO[bytes], args: Mapping[str, str], on_line: OnLine) -> Image:
        """Build a tar archive that holds a Dockerfile, in classic syntax."""

        def records() -> Iterable[Any]:
            return self._api.build(
                tag=tag,
                fileobj=context,
                custom_context=True,
                buildargs={**_proxies(), **args},
                network_mode=os.environ.get(NETWORK_VARIABLE),
                rm=True,
                forcerm=True,
                decode=True,
                timeout=_CALL_SECONDS,
            )

        return self._make(tag, records, on_line)

    def _make(self, name: str, records: Callable[[], Iterable[Any]], on_line: OnLine) -> Image:
        """These calls succeed over HTTP, and report failure inside their stream."""
        output: deque[str] = deque(maxlen=40)
        with _translated(self.endpoint):
            try:
                for record in records():
                    if "error" in record:
                        raise Refused(record["error"], output)
                    for line in record.get("stream", "").splitlines():
                        output.append(line)
                        on_line(line)
            except APIError as error:
                raise Refused(str(error.explanation), output) from error
        if image := self.image(name):
            return image
        raise Refused(f"The engine stopped before it had {name}.", output)

    def commit(self, container: Container, tag: str) -> Image:
        """Make an image of a container's files as they are now."""
        name, _, version = tag.rpartition(":")
        return self._make(tag, lambda: [self._api.commit(container.id, name, version)], _ignore)

    def remove_image(self, name: str) -> bool:
        """False if it is gone already, or in use."""
        return self._removed(self._api.remove_image, name)

    def volume(self, name: str, labels: Mapping[str, str] | None = None) -> None:
        """Make a volume, unless it exists."""
        with _translated(self.endpoint):
            self._api.create_volume(name, labels={LABEL: "", **(labels or {})})

    def volumes(self) -> dict[str, Mapping[str, str]]:
        """Our volumes' names, with their labels."""
        with _translated(self.endpoint):
            found = self._api.volumes(filters={"label": LABEL})["Volumes"] or ()
        return {volume["Name"]: volume["Labels"] for volume in found}

    def remove_volume(self, name: str) -> bool:
        """False if it is gone already, or in use."""
        return self._removed(self._api.remove_volume, name)

    def clean(self, *, labels: Mapping[str, str] | None = None, images: bool = False) -> list[str]:
        """Remove our volumes that have these labels, and our images if asked. Returns their names.

        Whatever a running crossprof is using stays.
        """
        with _translated(self.endpoint):
            self._remove_abandoned()
            # Users' images that derive from ours inherit the label, but not the name.
            listed = self._api.images(f"{LABEL}/*", filters={"label": LABEL}) if images else []
        newest_first = sorted(listed, key=lambda image: -image["Created"])
        tags = [tag for image in newest_first for tag in image["RepoTags"] if tag.startswith(f"{LABEL}/")]
        names = [name for name, own in self.volumes().items() if (labels or {}).items() <= own.items()]
        return [*filter(self.remove_volume, names), *filter(self.remove_image, tags)]

    def _removed(self, remove: Callable[[str], object], name: str) -> bool:
        with _translated(self.endpoint):
            try:
                remove(name)
            except APIError as error:
                if error.status_code not in (404, 409):
                    raise
                return False
        return True
