"""Says where the shipped data folders and the user's cache are."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).parent
_CHECKOUT = _PACKAGE.parents[1]
_DATA = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _CHECKOUT

CONFIGS = _DATA / "configs"
CONTAINERS = _DATA / "containers"
EXAMPLES = _DATA / "examples"


def cache_folder() -> Path:
    """Return the user's cache, which holds what projects share and what can always be made again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "crossprof"
