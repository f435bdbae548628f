"""trtexec writes several files of one run, and only the names that users give them say which go together."""

import re
from pathlib import Path

_ROLE = re.compile(
    r"(?<![a-z])(export)?(profile|prof|times|timings?|layers?[._-]?(info)?|graph)(?![a-z])", re.IGNORECASE
)


def engine_name(path: Path) -> str:
    """Return `fp16` for `fp16.profile.json`, `times_fp16.json`, `fp16-layerInfo.json` and `fp16.log`."""
    words = re.split(r"[._-]+", _ROLE.sub("", path.stem))
    return "_".join(filter(None, words))
