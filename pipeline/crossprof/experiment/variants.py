"""Which builds an experiment holds: refs, ranges of commits, named variants, and a matrix over them."""

import itertools
import math
import shlex
from collections.abc import Iterator, Mapping, Sequence

from crossprof.build import sources
from crossprof.config import Matrix, Project, Variant
from crossprof.findings import UsageError

WORKING = "working"  # the working tree, where no build is named
LATEST = "latest"  # the binary last measured
MAX_BUILDS = 100


def choose_builds(
    project: Project, *, names: Sequence[str] = (), refs: Sequence[str] = (), against: str | None = None
) -> dict[str, Variant]:
    """The builds by name, baseline first, each ref pinned to its commit."""
    configured = project.config.builds
    if unknown := [name for name in names if name not in configured]:
        fix = f"Name one of {', '.join(configured)}." if configured else "Describe it under [builds.NAME]."
        raise UsageError("unknown-build", f"There is no build {unknown[0]!r}.", fix, stage="configure")
    chosen = {name: configured[name] for name in names} | {ref: Variant(ref=ref) for ref in refs}
    if not chosen:
        chosen = configured if configured and not against else {WORKING: Variant()}
    builds = _multiply(dict(_pin(project, chosen)), project.config.matrix)
    if against:
        baseline = Variant() if against == LATEST else Variant(ref=sources.resolve(project, against))
        builds = {f"{against} (baseline)" if against in builds else against: baseline, **builds}
    return builds


def _pin(project: Project, builds: Mapping[str, Variant]) -> Iterator[tuple[str, Variant]]:
    for name, variant in builds.items():
        if variant.ref is None:
            yield name, variant
        elif ".." in variant.ref:
            for commit in sources.commits(project, variant.ref):
                prefix = "" if name == variant.ref else f"{name} "
                yield prefix + commit[:8], variant.model_copy(update={"ref": commit})
        else:
            yield name, variant.model_copy(update={"ref": sources.resolve(project, variant.ref)})


def _multiply(builds: Mapping[str, Variant], matrix: Matrix) -> dict[str, Variant]:
    axes = [
        {f"{macro}={value}": Variant(defines={macro: value}) for value in values}
        for macro, values in matrix.defines.items()
    ]
    axes.append({shlex.join(flags) or "no flags": Variant(flags=flags) for flags in matrix.flags})
    axes.append({shlex.join(args) or "no args": Variant(args=args) for args in matrix.args})
    axes = [dict(builds), *filter(None, axes)]
    if (count := math.prod(map(len, axes))) > MAX_BUILDS:
        message = f"That makes {count} builds, and an experiment holds at most {MAX_BUILDS}."
        raise UsageError("too-many-builds", message, "Narrow the range or the matrix.", stage="configure")
    product = {}
    for combination in itertools.product(*(axis.items() for axis in axes)):
        names, variants = zip(*combination, strict=True)
        product[" ".join(names[1:] if len(builds) == 1 and len(names) > 1 else names)] = _merge(variants)
    return product


def _merge(variants: Sequence[Variant]) -> Variant:
    return variants[0].model_copy(
        update={
            "defines": {macro: value for each in variants for macro, value in each.defines.items()},
            "flags": tuple(flag for each in variants for flag in each.flags),
            "args": tuple(arg for each in variants for arg in each.args),
        }
    )
