"""Which of a board's profilers to use. An impossible choice is refused here, before anything is built."""

from collections.abc import Sequence
from pathlib import PurePosixPath

import polars as pl

from crossprof.model import config
from crossprof.model.board_facts import BoardFacts, InstalledProfiler
from crossprof.model.findings import BoardError, Finding, UsageError
from crossprof.model.kernel_names import function_name
from crossprof.model.platforms import Platform, version
from crossprof.profilers.capture.recording import Profiler
from crossprof.profilers.ncu.capture import Ncu
from crossprof.profilers.nsys.capture import Nsys
from crossprof.profilers.nvprof.capture import Nvprof, NvprofMetrics
from crossprof.profilers.reading import Reading, Tool

HOTTEST = 5

_TOOLS: dict[str, type[Profiler]] = {"nsys": Nsys, "nvprof": Nvprof, "ncu": Ncu}
_PACKAGES = {"nsys": "nsight-systems-{}", "ncu": "nsight-compute-{}", "nvprof": "cuda-nvprof-{}"}
_CONTAINER_ENGINES = {"docker", "docker-compose", "nvidia-docker", "podman", "nerdctl"}
_PREFIXES = {"sudo", "env", "nice", "nohup", "time"}


def choose(facts: BoardFacts, settings: config.Profile) -> tuple[Profiler, list[Finding]]:
    """The profiler for these settings, and what to know about it and about the copies passed over."""
    platform, findings = facts.platform, []
    if settings.profiler == "auto":
        wanted = _tracers(platform)
    elif _supports(settings.profiler, platform):
        wanted = [_TOOLS[settings.profiler]]
    elif settings.profiler == "ncu":
        wanted = [NvprofMetrics]
        message = (
            f"No ncu supports the sm_{platform.sm} GPU of this board, so nvprof's metrics take its place."
        )
        findings.append(Finding("unsupported-gpu", "note", message, stage="probe"))
    else:
        message = f"nvprof does not support the sm_{platform.sm} GPU of {platform}."
        raise BoardError(
            "unsupported-gpu", message, "Use nsys for times and ncu for counters.", stage="probe"
        )

    profiler = _first_usable(facts, wanted, settings)
    # A broken copy of another tool is worth a word only where it could never work.
    tools = {kind.tool for kind in wanted[: wanted.index(type(profiler)) + 1]}
    for copy in facts.profilers:
        if (copy.tool in tools or _wrong_machine(copy, platform)) and (flaw := flaw_of(copy, platform)):
            findings.append(flaw)
    return profiler, [*findings, *profiler.cautions()]


def tracer(facts: BoardFacts, settings: config.Profile) -> Profiler:
    """The profiler whose trace finds the hottest kernels for a close look."""
    return _first_usable(facts, _tracers(facts.platform), settings.model_copy(update={"args": ()}))


def hottest(reading: Reading) -> tuple[str, ...]:
    """The names of the kernels that took the most time, with a template's instances counted as one."""
    kernels = reading.table.filter(kind="kernel")
    named = kernels.with_columns(
        name=pl.Series([function_name(name) for name in kernels["name"]], dtype=pl.String)
    )
    totals = named.group_by("name").agg(pl.col("total_ns").sum())
    return tuple(totals.sort("total_ns", "name", descending=[True, False])["name"].head(HOTTEST))


def check_program(program: Sequence[str]) -> None:
    """Refuse a program whose real work no profiler could see."""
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


def flaw_of(copy: InstalledProfiler, platform: Platform) -> Finding | None:
    """Why a copy cannot be used, or is used only for want of a better."""

    def flaw(code: str, cause: str, fix: str) -> Finding:
        return Finding(code, "warning", f"{copy.path} {cause}.", fix, stage="probe", path=copy.path)

    supported = _supports(copy.tool, platform)
    fix = _install(copy.tool, platform) if supported else f"Remove it: no {copy.tool} supports this GPU."
    if _wrong_machine(copy, platform):
        also = "" if supported else f", and no {copy.tool} supports its sm_{platform.sm} GPU"
        return flaw("wrong-machine", f"is for {copy.machine}, but the board is {platform.machine}{also}", fix)
    if not supported:
        return flaw("unsupported-gpu", f"does not support the board's sm_{platform.sm} GPU", fix)
    if copy.problem:
        return flaw("broken-profiler", f"does not run: {copy.problem.rstrip('.')}", fix)
    if _for_servers(copy, platform):
        cause = f"is the build for Arm servers (SBSA), which does not work with the driver of {platform}"
        return flaw("profiler-mismatch", cause, fix)
    return None


def _supports(tool: str, platform: Platform) -> bool:
    return {"nsys": True, "nvprof": platform.sm < 80, "ncu": platform.sm >= 70}[tool]


def _tracers(platform: Platform) -> list[type[Profiler]]:
    """Best first. On JetPack 4, nsys is driven from a PC and seldom matches, while nvprof comes with CUDA."""
    if not _supports("nvprof", platform):
        return [Nsys]
    return [Nvprof, Nsys] if platform.release and _jetpack(platform) < 5 else [Nsys, Nvprof]


def _first_usable(facts: BoardFacts, wanted: Sequence[type[Profiler]], settings: config.Profile) -> Profiler:
    platform = facts.platform
    usable = [copy for copy in facts.profilers if not _wrong_machine(copy, platform)]
    attempts = [(kind, [copy for copy in usable if not copy.problem]) for kind in wanted]
    # A copy that failed the probe may still run as a job, which has more time, the board's `env` and root.
    if settings.profiler != "auto":
        attempts += [(kind, usable) for kind in wanted]
    for kind, candidates in attempts:
        if copies := [copy for copy in candidates if copy.tool == kind.tool]:
            best = max(copies, key=lambda copy: _merit(copy, platform))
            as_root = _needs_root(kind, platform) if settings.root is None else settings.root
            profiler = kind(best, settings, as_root)
            profiler.recording(["program"], settings)  # refuses the settings that it cannot carry out
            return profiler
    tools = [kind.tool for kind in wanted]
    flaws = [flaw_of(copy, platform) for copy in facts.profilers if copy.tool in tools]
    fix = _install(tools[0], platform)
    if doubted := [copy.tool for copy in usable if copy.tool in tools]:
        fix += f' To try the one that is there all the same, set `profiler = "{doubted[0]}"` under [profile].'
    raise BoardError(
        "no-profiler",
        f"The board has no working {' or '.join(tools)}.",
        fix,
        stage="probe",
        related=filter(None, flaws),
    )


def _merit(copy: InstalledProfiler, platform: Platform) -> tuple[object, ...]:
    """The build for this kind of board, then the version that its JetPack ships, then the newest."""
    shipped, own = _shipped(copy.tool, platform), version(copy.version or "")
    same_release = shipped is not None and own[:2] == version(shipped)[:2]
    for_tegra = platform.release is not None and any(mark in copy.path for mark in ("tegra", "l4t"))
    return not _for_servers(copy, platform), same_release, for_tegra, copy.importer, own


def _shipped(tool: Tool, platform: Platform) -> str | None:
    if not platform.release:
        return None
    return {"nsys": platform.release.nsys, "ncu": platform.release.ncu, "nvprof": platform.release.cuda}[tool]


def _wrong_machine(copy: InstalledProfiler, platform: Platform) -> bool:
    return copy.machine not in (None, platform.machine)


def _for_servers(copy: InstalledProfiler, platform: Platform) -> bool:
    """JetPack 7 shares its tools with Arm servers. Before it, a Jetson needs a build of its own."""
    tegra = platform.release is not None and platform.target_dir == "aarch64-linux"
    return tegra and any(mark in copy.path for mark in ("sbsa", "linux-desktop-"))


def _jetpack(platform: Platform) -> int:
    assert platform.release
    return version(platform.release.jetpack)[0]


def _needs_root(kind: type[Profiler], platform: Platform) -> bool:
    """Counters are privileged everywhere. On a Jetson before JetPack 6, so is tracing."""
    return kind.counters or (platform.release is not None and _jetpack(platform) < 6)


def _install(tool: Tool, platform: Platform) -> str:
    if not platform.release:
        return f"Install {tool} on it; the CUDA toolkit includes one."
    if not (shipped := _shipped(tool, platform)):
        return f"Install {tool} with NVIDIA's SDK Manager for JetPack {platform.release.jetpack}."
    package = _PACKAGES[tool].format(shipped.replace(".", "-") if tool == "nvprof" else shipped)
    if tool == "nsys" and _jetpack(platform) < 5:
        package = "nvidia-nsight-sys"
    return f"Use the one of JetPack {platform.release.jetpack}: on the board, `sudo apt install {package}`."
