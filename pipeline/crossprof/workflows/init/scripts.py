"""Finds what to run in a project that builds no program: a Python script, a shell script or a model."""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from crossprof.build.source import git
from crossprof.verify.files import walk

_TRTEXEC = "/usr/src/tensorrt/bin/trtexec"
_DEPTH = 3
_SCRIPT_BYTES = 10**6
_NATIVE = (".c", ".cc", ".cpp", ".cxx", ".cu")
_NOT_SOURCES = ("pyvenv.cfg", "conda-meta", "CMakeCache.txt")  # These mark a folder that a tool filled.
_GPU_PACKAGES = ("torch", "tensorrt", "cupy", "pycuda", "numba", "onnxruntime", "tensorflow", "ultralytics")
_GPU_TOOLS = re.compile(r"\b(trtexec|gst-launch-1\.0|deepstream-app)\b")
_LIKELY_NAME = re.compile(r"bench|infer|main|predict|detect|demo|run|app")
_NEVER_RUN = re.compile(r"(^|/)(tests?/|docs?/|test_|(setup|conftest|__init__)\.py$)")


@dataclass(frozen=True)
class Start:
    """What `init` writes under [app]. Of `commands`, the likeliest comes first."""

    commands: Sequence[Sequence[str]]
    tracked: Sequence[str] = ()
    files: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)


def has_native_code(folder: Path) -> bool:
    return any(path.suffix in _NATIVE for path in _files(folder))


def without_build(root: Path) -> Start | None:
    """Return the project's likeliest script. Failing one that uses the GPU, trtexec runs its model."""
    texts = _scripts(root)
    on_gpu = [
        name for name, text in texts.items() if _imports(text, _GPU_PACKAGES) or _GPU_TOOLS.search(text)
    ]
    models = [path.relative_to(root).as_posix() for path in _files(root) if path.suffix == ".onnx"]
    if models and not on_gpu:
        tracked, files = _by_origin(root, models[:1])
        return Start([[_TRTEXEC, f"--onnx={model}"] for model in models], tracked, files)
    # A script that starts the work may leave all its imports to the project's other modules.
    # Beside C or CUDA sources, such a script is more likely a tool.
    python = [] if has_native_code(root) else [name for name in texts if name.endswith(".py")]
    others = [name for name in python if "__main__" in texts[name] or len(python) == 1]
    return _start(root, texts, [*on_gpu, *others], {})


def using_modules(root: Path, shipped: Path) -> Start | None:
    """Return the likeliest script that imports a Python module which the build made."""
    texts = _scripts(root)
    for path in walk([shipped]):
        name = path.name.partition(".")[0]
        if path.suffix == ".so" and f"PyInit_{name}".encode() in path.read_bytes():
            users = [script for script, text in texts.items() if _imports(text, [name])]
            if start := _start(root, texts, users, {"PYTHONPATH": str(path.parent.relative_to(shipped))}):
                return start
    return None


def _start(
    root: Path, texts: Mapping[str, str], names: Sequence[str], env: Mapping[str, str]
) -> Start | None:
    """Rank these scripts. All the project's Python is shipped, with the files that the first one names."""

    def rank(name: str) -> tuple[bool, bool, int]:
        starts = name.endswith(".sh") or "__main__" in texts[name]
        return not _LIKELY_NAME.search(Path(name).stem), not starts, name.count("/")

    if not (ranked := sorted(dict.fromkeys(names), key=rank)):
        return None
    paths = [path.relative_to(root).as_posix() for path in _files(root)]
    python = [glob.escape(path).partition("/") for path in paths if path.endswith(".py")]
    patterns = dict.fromkeys(f"{top}/**/*.py" if below else "*.py" for top, _, below in python)
    words = {*re.findall(r"[\w.-]+\.\w+", texts[ranked[0]]), Path(ranked[0]).name}
    named = [path for path in paths if Path(path).name in words and not path.endswith(".py")]
    tracked, files = _by_origin(root, named)
    commands = [["python3" if name.endswith(".py") else "bash", name] for name in ranked]
    return Start(commands, [*patterns, *tracked], files, env)


def _by_origin(root: Path, paths: Sequence[str]) -> tuple[list[str], list[str]]:
    """Divide paths into those that git holds, which each ref can supply, and the rest."""
    held = set(git.records(root, "ls-files", "-z")) if git.top_level(root) else set()
    return [path for path in paths if path in held], [path for path in paths if path not in held]


def _imports(text: str, modules: Sequence[str]) -> bool:
    return bool(re.search(rf"(?m)^\s*(import|from)\s[^#\n]*\b({'|'.join(map(re.escape, modules))})\b", text))


def _scripts(root: Path) -> dict[str, str]:
    paths = {
        path.relative_to(root).as_posix(): path for path in _files(root) if path.suffix in (".py", ".sh")
    }
    return {
        name: path.read_text(encoding="utf-8", errors="replace")
        for name, path in paths.items()
        if not _NEVER_RUN.search(name) and path.stat().st_size < _SCRIPT_BYTES
    }


def _files(folder: Path, depth: int = _DEPTH) -> Iterator[Path]:
    """Yield the files near the top of a project, without hidden ones, environments and build trees."""
    for path in sorted(folder.glob("[!.]*")):
        if path.is_file():
            yield path
        elif (
            depth > 1
            and os.access(path, os.X_OK)
            and not any((path / mark).exists() for mark in _NOT_SOURCES)
        ):
            yield from _files(path, depth - 1)
