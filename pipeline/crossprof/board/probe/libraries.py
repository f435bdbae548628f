"""Finds a board's shared libraries by asking its own loader.

The loader is asked to trace, as ldd does, so that nothing is run and its cache, its default folders and each
library's RUNPATH count exactly as they will for the program.
"""

import re
import shlex
from collections.abc import Collection, Iterator, Sequence

from crossprof.board.container.image import program_link
from crossprof.board.link.protocol import Link
from crossprof.model.board_facts import MachineFacts
from crossprof.model.libraries import LOADERS, Library, VersionNeed, Wanted

# The loader resolves a preloaded name as it would a needed one. It also wants a main object, and
# libBrokenLocale is a tiny part of every glibc that nothing else needs.
_SCRIPT = r"""
tab=$(printf '\t')
main=$(dirname "$(readlink -f "$loader")")/libBrokenLocale.so.1
LD_TRACE_LOADED_OBJECTS=1 "$loader" "$main" >/dev/null 2>&1 || exit 0
look() {
    name=$1 folders=$2
    shift 2
    trace=$(LD_TRACE_LOADED_OBJECTS=1 LD_VERBOSE=1 LD_PRELOAD=$name LD_LIBRARY_PATH=$folders \
        "$loader" "$main" 2>&1)
    printf '@library\n%s\n' "$trace"
    case $trace in *"$tab$name => /"*) path=${trace#*"$tab$name => "} ;; *) return 0 ;; esac
    path=${path%% (0x*}
    for version; do
        grep -qaz -e "$version\$" "$path" && continue
        echo "@lacks $version" $(grep -aoz -e "${version%_*}_[0-9][0-9.]*\$" "$path" | tr '\0' ' ')
    done
}
"""

_LOADED = re.compile(r"^\t(?:(\S+) => )?(.+) \(0x[0-9a-f]+\)$", re.MULTILINE)
_ABSENT = re.compile(r"^\t(\S+) => not found$", re.MULTILINE)
_REFUSED = re.compile(r"cannot be preloaded \((.*)\): ignored|error while loading shared libraries: (.*)")
_VERSIONS_OF = re.compile(r"^\t(.+):\n((?:\t\t.*\n)+)", re.MULTILINE)
_VERSION = re.compile(r"\t\t(\S+) \((\S+)\) => (.*)")


class BoardLibraries:
    """Looks libraries up on a board, and caches the answers.

    `search` is the LD_LIBRARY_PATH that the program will have.
    """

    def __init__(self, link: Link, search: Sequence[str] = ()) -> None:
        self._link = link
        self._search = tuple(search)
        self._known: dict[Wanted, Library] = {}

    def find(self, wanted: Collection[Wanted], machine: str) -> dict[Wanted, Library] | None:
        """Look the libraries up in at most one round trip.

        Return None if the board has no loader for that machine.
        """
        new = [each for each in dict.fromkeys(wanted) if each not in self._known]
        if new:
            calls = (
                shlex.join(["look", it.name, ":".join((*it.before, *self._search, *it.after)), *it.versions])
                for it in new
            )
            script = "\n".join([f"loader={LOADERS.get(machine, '')}", _SCRIPT, *calls])
            answers = self._link.run(script).stdout.split("@library\n")[1:]
            if len(answers) != len(new):
                return None
            self._known |= {it: _library(it.name, answer) for it, answer in zip(new, answers, strict=True)}
        return {each: self._known[each] for each in wanted}


def program_libraries(link: Link, facts: MachineFacts, search: Sequence[str]) -> BoardLibraries:
    """Return the libraries that the program will find, which are its image's if it runs in a container."""
    images_own = facts.container.library_path if facts.container else ()
    return BoardLibraries(program_link(link, facts), [*search, *images_own])


def _library(name: str, trace: str) -> Library:
    """Parse the loader's trace of one library."""
    loaded = {known or path: path for known, path in _LOADED.findall(trace)}
    absent = tuple(dict.fromkeys(_ABSENT.findall(trace)))
    refusal = next(("".join(reason) for reason in _REFUSED.findall(trace)), None)
    lacks = [line.split()[1:] for line in trace.splitlines() if line.startswith("@lacks ")]
    return Library(
        path=loaded.get(name),
        problem=None if refusal == "cannot open shared object file" else refusal,
        lacks=tuple(version for version, *_ in lacks),
        offers=tuple(dict.fromkeys(other for _, *others in lacks for other in others)),
        loads=(*loaded, *absent),
        misses=absent,
        needs=tuple(_needs(trace)),
    )


def _needs(trace: str) -> Iterator[VersionNeed]:
    for path, lines in _VERSIONS_OF.findall(trace):
        for library, version, provider in _VERSION.findall(lines):
            yield VersionNeed(path, library, version, met=provider != "not found")
