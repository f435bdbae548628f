"""This module refuses a program whose real work no profiler could see."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from crossprof.model.findings import UsageError

_CONTAINER_ENGINES = {"docker", "docker-compose", "nvidia-docker", "podman", "nerdctl"}
_PREFIXES = {"sudo", "env", "nice", "nohup", "time"}


def check_program(program: Sequence[str]) -> None:
    """Refuse a command that starts a container engine."""
    words = [PurePosixPath(word).name for word in program]
    # After `sudo -u NAME` and its like, there is no telling which word is the command.
    if engines := _CONTAINER_ENGINES.intersection(words if words[0] in _PREFIXES else words[:1]):
        raise UsageError(
            "runs-in-container",
            f"The program starts with {min(engines)}. A container's processes are children of the engine, "
            "not of the profiler, so the capture would be empty.",
            "Run the program on the board itself. Or run nsys inside the container, and give its export to "
            "`crossprof summarize`. If the GPU work is outside the container, start it from a script.",
            stage="configure",
        )
