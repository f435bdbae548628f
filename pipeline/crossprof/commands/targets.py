"""`targets`: the modules and JetPack releases."""

from crossprof.model import platforms
from crossprof.model.events import Notify
from crossprof.report.document import Document


def targets(notify: Notify) -> Document:
    """List the Jetson modules and JetPack releases, with their toolchains and usable profilers."""
    from crossprof.report.console.targets import targets_view

    modules, releases = list(platforms.modules().values()), platforms.releases()
    fields = {
        "modules": [
            {
                "name": module.name,
                "title": module.title,
                "soc": module.soc,
                "sm": f"sm_{module.sm}",
                "profilers": module.profilers,
                "jetpacks": module.jetpacks,
            }
            for module in modules
        ],
        "releases": [
            {
                "jetpack": release.jetpack,
                "l4t": release.l4t,
                "ubuntu": release.ubuntu,
                "cuda": release.cuda,
                "toolchain": release.toolchain,
                "toolchains": release.toolchains,
                "profilers": release.profilers,
                "modules": [module.name for module in modules if release.jetpack in module.jetpacks],
            }
            for release in releases
        ],
    }
    return Document(fields=fields, views={"table": lambda: targets_view(modules, releases)})
