"""This module downloads pinned packages with their own clients, which honour the user's network settings."""

import asyncio
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from crossprof import cache
from crossprof.model.findings import BuildError
from crossprof.resources import cache_folder

DEADLINE_SECONDS = 1800  # for one package

_MANYLINUX = ("manylinux1", "manylinux2014", "manylinux_2_17", "manylinux_2_27", "manylinux_2_28")
_CONDA_SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}


def _failed(package: "Package", reason: object, settings: str) -> BuildError:
    return BuildError(
        "download-failed",
        f"Cannot download {package.pin} for {package.machine}: {reason}",
        f"Check the network and {settings}. Behind a proxy, set HTTPS_PROXY; with a private certificate "
        "authority, set SSL_CERT_FILE.",
        stage="build",
    )


@dataclass(frozen=True)
class Wheel:
    """A wheel comes from pip's index, as in Wheel("cmake==3.31.10", "x86_64")."""

    pin: str
    machine: str

    @property
    def name(self) -> str:
        return f"wheel-{self.pin.replace('==', '-')}-{self.machine}"

    def unpack(self, folder: Path) -> None:
        platforms = [f"--platform={tag}_{self.machine}" for tag in _MANYLINUX]
        options = ["--no-deps", "--only-binary=:all:", "--no-compile", "--no-input", "--no-user", "--quiet"]
        command = [sys.executable, "-m", "pip", "install", *options, *platforms, f"--target={folder}"]
        try:
            done = subprocess.run(
                [*command, self.pin],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=DEADLINE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise _failed(
                self, f"pip did not finish in {DEADLINE_SECONDS:g} s", "`pip config list`"
            ) from None
        if done.returncode:
            raise _failed(self, done.stderr.strip().rpartition("\n")[2], "`pip config list`")


@dataclass(frozen=True)
class Conda:
    """This package comes from conda-forge, as in Conda("cuda-nvcc-tools==12.6.85", "x86_64")."""

    pin: str
    machine: str

    @property
    def name(self) -> str:
        return f"conda-{self.pin.replace('==', '-')}-{self.machine}"

    def unpack(self, folder: Path) -> None:
        try:
            asyncio.run(asyncio.wait_for(self._download(folder), DEADLINE_SECONDS))
        except Exception as error:  # rattler's errors share no base class.
            raise _failed(
                self, str(error) or f"it did not finish in {DEADLINE_SECONDS:g} s", "the way to conda-forge"
            ) from error

    async def _download(self, folder: Path) -> None:
        from rattler import Client, Gateway
        from rattler.package_streaming import download_and_extract

        client = Client.default_client()
        gateway = Gateway(cache_dir=cache_folder() / "conda-index", client=client)
        subdirs = [_CONDA_SUBDIRS[self.machine], "noarch"]
        found = await gateway.query(["conda-forge"], subdirs, [self.pin], recursive=False)  # type: ignore[arg-type]
        records = [record for subdir in found for record in subdir]
        if not records:
            raise LookupError("conda-forge does not list it")
        newest = max(records, key=lambda record: record.build_number)
        await download_and_extract(client, newest.url, folder, newest.sha256)


Package = Wheel | Conda


def unpacked(package: Package) -> Path:
    """Return the folder in the cache that holds a package's files. It appears whole or not at all."""
    folder = cache_folder() / "packages" / package.name
    with cache.locked(cache.entry("locks", package.name)):
        if not folder.is_dir():
            partial = folder.with_name(f"{package.name}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            package.unpack(partial)
            partial.rename(folder)
        cache.mark_used(folder)
    return folder
