"""A build's output: in the user's own paths, without their secrets, and explained when it fails."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from crossprof.build.spec import Spec
from crossprof.build.sysroot import MOUNT
from crossprof.events import Notify, Progress
from crossprof.findings import BuildError, Finding

MAX_BYTES = 50_000_000
_SHORTEST_SECRET = 6  # hiding "1" or "ON" would garble the log and protect nothing
_KILLED = 137
_QUOTED_LINES = 30
_LONGEST_QUOTE = 300

_STEP = re.compile(r"\[(\d+)/(\d+)\] |\[ *(\d+)%\] ")
_ERROR = re.compile(
    r"\berror\b[^:]{0,12}:|CMake Error|nvcc fatal|undefined reference|cannot find -l|ld: |\*\*\* "
    r"|: (command )?not found|was not found in the pkg-config",
    re.IGNORECASE,
)
_NOISE = re.compile(
    r"FAILED: |ninja: build stopped|g?make(\[\d+\])?: (Entering|Leaving)|(: && |cd )?\S*/(nvcc|g\+\+|gcc) -"
)

_MISSING = {
    "header": r"fatal error: ([^:\s]+): No such file"
    r"|Could not find \w+ using the following files:\s+([^,\s]+)",
    "library": r"cannot find -l([^:\s]+)|links to:\s+CUDA::(\w+)|'/usr/\S+/lib([^/\s]+)\.so', needed by"
    r"|Could not find \w+ using the following names:\s+([\w+-]+)"
    r"|^ *(?:CUDA_)?(\w+?)_LIB\w*(?: \(ADVANCED\))?\n +linked by target",
    "package": r'configuration file provided by\s+"([^"]+)"|Could NOT find (\S+)(?=[^\n]*\n(?!--))'
    r"|(?:No package|Package) '([^']+)'(?:, required by '[^']+', not)? found|Package (\S+) was not found",
}
_PACKAGES = {
    r"nvinfer|nvonnx|tensorrt": "tensorrt-dev",
    r"opencv": "libopencv-dev",
    r"cudnn": "nvidia-cudnn-dev",
    r"cublas|cufft|curand|cusparse|cusolver|npp|nvrtc|nvjpeg|cudla": "cuda-libraries-dev-{cuda}",
    r"nvbufsurf|nvbuf_utils|argus|nvvideo|nvutils": "nvidia-l4t-jetson-multimedia-api",
    r"vpi": "nvidia-vpi-dev",
    r"gst": "libgstreamer1.0-dev libgstreamer-plugins-base1.0-dev",
    r"glib|gobject": "libglib2.0-dev",
    r"eigen": "libeigen3-dev",
    r"boost": "libboost-all-dev",
}


class Log:
    def __init__(self, file: IO[str], spec: Spec, work: PurePosixPath, root: Path, notify: Notify) -> None:
        self._file = file
        self._spec = spec
        self._notify = notify
        self._written = 0
        self._errors: list[str] = []
        self._last: deque[str] = deque(maxlen=_QUOTED_LINES)
        self._source = root / spec.source
        secrets = {
            line: f"${name}"
            for name, value in spec.settings.env.items()
            for line in value.splitlines()
            if len(line) >= _SHORTEST_SECRET
        }
        self._secrets = sorted(secrets.items(), key=lambda secret: -len(secret[0]))
        toolkit = spec.toolchain.cuda_home
        self._paths = [(f"{work}/src", str(root)), (f"{work}/tools/cuda", toolkit), (f"{MOUNT}/", "/")]

    def without_secrets(self, text: str) -> str:
        for secret, name in self._secrets:
            text = text.replace(secret, name)
        return text

    def add(self, line: str) -> None:
        line = self.without_secrets(line.rstrip("\r"))
        for ours, theirs in self._paths:
            line = line.replace(ours, theirs)
        if self._written < MAX_BYTES:
            self._written += self._file.write(f"{line}\n")
        if step := _STEP.match(line):
            done, total = (int(step[1]), int(step[2])) if step[1] else (int(step[3]), 100)
            self._notify(Progress("build", f"Building for {self._spec.platform}", done=done, total=total))
        elif not _NOISE.match(line):
            self._last.append(line)
            if len(self._errors) < 10 * _QUOTED_LINES and (self._errors or _ERROR.search(line)):
                self._errors.append(line)

    def failure(self, status: int, kept: Path, related: Iterable[Finding]) -> BuildError:
        lines = [line for line in self._errors or self._last if line.strip()]
        quoted = "".join(f"\n  {self._located(line)[:_LONGEST_QUOTE]}" for line in lines[:_QUOTED_LINES])
        text = "\n".join([*self._last, *self._errors])
        cures = list(_cures(text, self._spec))
        fix = " ".join([*(cure.fix or "" for cure in cures[:1]), f"The whole log is in {kept}."])
        if status == _KILLED or re.search(r"\bKilled\b", text):
            fix = f"If memory ran out, give Docker more or set CMAKE_BUILD_PARALLEL_LEVEL in `env`. {fix}"
        message = f"The build for {self._spec.platform} failed:{quoted or ' it printed nothing.'}"
        return BuildError("build-failed", message, fix, stage="build", related=[*cures, *related])

    def _located(self, line: str) -> str:
        """Make and CMake name a file from the source folder, which need not be where the user is."""
        line = re.sub(r"^/\S+/(?=ld: )", "", line)
        found = re.match(r"(CMake Error at )?([^\s:(/][^\s:(]*)[:(]\d", line)
        if found and (self._source / found[2]).is_file():
            return f"{found[1] or ''}{self._source}/{line[found.start(2) :]}"
        return line


def _cures(text: str, spec: Spec) -> Iterator[Finding]:
    for kind, pattern in _MISSING.items():
        if found := re.search(pattern, text, re.MULTILINE):
            name = next(filter(None, found.groups()))
            where = "the board" if spec.sysroot else "the toolchain"
            message = f"The {kind} {name} is in neither the project nor {where}."
            yield Finding(f"no-such-{kind}", "error", message, _cure(name, spec), "build")


def _cure(name: str, spec: Spec) -> str:
    known = (package for words, package in _PACKAGES.items() if re.search(words, name, re.IGNORECASE))
    package = next(known, "").format(cuda=spec.platform.cuda.replace(".", "-"))
    install = f"`sudo apt install {package}`" if package else f"install the -dev package that has {name}"
    if spec.sysroot:
        return (
            f"On the board, {install}, and run again. If it is there in a place of its own, add that "
            'under [build]: sysroot = ["/opt/PLACE"]. If it is yours, check that git does not ignore it.'
        )
    if not spec.contained:
        return f"On this machine, {install}."
    if spec.platform.release:
        return (
            f"Build for a board that has it ({install}), with `sysroot` left on, "
            "or add its package to `packages` under [build]."
        )
    return f"Add {package or 'its package'} to `packages` under [build], or name an `image` that has it."
