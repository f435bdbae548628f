"""What goes to and from the scripts that builds run: lists of paths, and small archives."""

import io
import os
import tarfile
from collections.abc import Iterable


def joined(records: Iterable[str]) -> bytes:
    """Each ends in NUL, the one byte that no path holds."""
    return b"".join(os.fsencode(record) + b"\0" for record in records)


def split(records: bytes) -> list[str]:
    return os.fsdecode(records).split("\0")[:-1]


def add_file(archive: tarfile.TarFile, name: str, content: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mode = len(content), 0o755
    archive.addfile(member, io.BytesIO(content))
