"""The modules and JetPack releases on a terminal."""

from collections.abc import Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table

from crossprof.model.platforms import Module, Release, spans


def targets_view(modules: Sequence[Module], releases: Sequence[Release]) -> RenderableType:
    by_module = Table("Module", "GPU", "JetPack", "Profilers", box=box.SIMPLE_HEAD, show_edge=False)
    for module in modules:
        by_module.add_row(module.name, f"sm_{module.sm}", spans(module.jetpacks), ", ".join(module.profilers))
    headings = "JetPack", "L4T", "Ubuntu", "CUDA", "Toolchains", "Profilers"
    by_release = Table(*headings, box=box.SIMPLE_HEAD, show_edge=False)
    for release in releases:
        by_release.add_row(
            release.jetpack,
            release.l4t,
            release.ubuntu,
            release.cuda,
            ", ".join(release.toolchains),
            ", ".join(release.profilers),
        )
    return Group(
        by_module,
        "",
        by_release,
        "",
        "A board can use the profilers that both its module and its JetPack list.",
        "The first toolchain is the default. `board` emulates the board's compilers.",
    )
