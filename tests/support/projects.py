"""Users' projects to build: written on the spot, or copied from tests/build/projects."""

import shutil
import subprocess

from crossprof import config, platforms
from crossprof.build.compile import build
from crossprof.events import silent
from support.data import ROOT

ORIN = platforms.jetson("orin-nano", "6.2")


class Folder:
    def __init__(self, path):
        self.path = path
        path.mkdir(parents=True, exist_ok=True)

    def copy(self, name):
        shutil.copytree(ROOT / "tests" / "build" / "projects" / name, self.path, dirs_exist_ok=True)
        return self

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text)
        return self

    def git(self, *arguments):
        settings = [
            "user.name=tests",
            "user.email=tests@example.invalid",
            "protocol.file.allow=always",
            "commit.gpgsign=false",
        ]
        command = ["git", *(word for setting in settings for word in ("-c", setting)), *map(str, arguments)]
        return subprocess.run(
            command, cwd=self.path, check=True, capture_output=True, text=True
        ).stdout.strip()

    def commit(self, files=None):
        if not (self.path / ".git").exists():
            self.git("init", "--initial-branch=main")
        self.write(files or {}).git("add", "--all")
        self.git("commit", "--message=Change")
        return self.git("rev-parse", "HEAD")

    def project(self, **sections):
        return config.Project(folder=self.path, config=config.Config.checked(sections, "the test"))

    @property
    def store(self):
        return self.path / config.STORE_NAME

    def build(self, variant=None, *, platform=ORIN, sysroot=None, notify=silent, **settings):
        project, variant = self.project(build=settings), config.Variant(**variant or {})
        return build(project, variant, platform, sysroot=sysroot, store=self.store, notify=notify)

    def contents(self):
        """Every file but the store's, git's own included."""
        paths = (path for path in self.path.rglob("*") if not path.is_relative_to(self.store))
        return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths if path.is_file()}


def shipped(artifact):
    return sorted(
        str(path.relative_to(artifact.folder)) for path in artifact.folder.rglob("*") if not path.is_dir()
    )


def says(artifact, text, name="app"):
    return text.encode() in (artifact.folder / name).read_bytes()


def codes(findings):
    return {finding.code for finding in findings}
