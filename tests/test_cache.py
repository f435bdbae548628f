"""Keys, the lock and trimming, and the caches on this machine that use them."""

import os
import time
from datetime import UTC, datetime, timedelta

import pytest

from crossprof import cache
from crossprof.build import build_cache
from crossprof.docker_engine import Engine
from crossprof.experiment import cache_limits
from crossprof.model.findings import BuildError
from crossprof.model.manifest import BuildRecord
from crossprof.resources import cache_folder
from crossprof.store import Store
from crossprof.workflows import clean
from support.experiments import manifest

DAY = 86_400


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def age(path, days):
    os.utime(path, (time.time() - days * DAY,) * 2)
    return path


def build(store, key):
    with build_cache.draft(store, key) as draft:
        (draft.folder / "app").write_bytes(bytes(100_000))
        (draft.folder / "app").chmod(0o755)
        (draft.folder / "link").symlink_to("app")
        return draft.finish(
            BuildRecord(key=key, toolchain="host", files=build_cache.hashes(draft.folder)), ()
        )


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_salted_digest_is_stable_for_one_user_and_differs_for_another(tmp_path, monkeypatch):
    mine = cache.salted_digest({"TOKEN": "1234"})
    assert mine == cache.salted_digest({"TOKEN": "1234"}) != cache.salted_digest({"TOKEN": "1235"})
    assert (cache_folder() / "salt.json").stat().st_mode & 0o077 == 0
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other"))
    assert cache.salted_digest({"TOKEN": "1234"}) not in (mine, cache.digest({"TOKEN": "1234"}))


@pytest.mark.parametrize("damaged", [b"", bytes(8), b'{"cut": ', b"\xff\xfe\xfd"])
def test_a_damaged_entry_reads_as_absent(damaged):
    path = cache.entry("kind", "identity")
    cache.write(path, {"a": 1})
    assert cache.read(path) == {"a": 1}
    path.write_bytes(damaged)
    assert cache.read(path) is None


def test_a_wait_for_a_lock_is_announced_and_has_a_deadline():
    path, waits = cache.entry("locks", "one"), []
    with cache.locked(path, lambda: waits.append("first")):
        second = cache.locked(path, lambda: waits.append("second"), timeout=0.01)
        with pytest.raises(cache.Busy, match=path.stem), second:
            pass
    with cache.locked(path, lambda: waits.append("third"), timeout=0):
        assert waits == ["second"]


def test_trimming_spares_what_is_kept_or_may_be_in_use():
    days = {"kept": 9, "oldest": 8, "older": 7, "old": 6, "in use": 0}
    entries = [cache.Usage(name, time.time() - ago * DAY, 10) for name, ago in days.items()]
    chosen = {limit: [each.name for each in cache.surplus(entries, limit, {"kept"})] for limit in (50, 39, 0)}
    assert chosen == {50: [], 39: ["oldest", "older"], 0: ["oldest", "older", "old"]}


@pytest.mark.parametrize(
    "damage",
    [
        lambda files: (files / "app").write_bytes(b"1" * 100_000),
        lambda files: (files / "app").chmod(0o644),
        lambda files: (files / "link").unlink(),
        lambda files: (files / "link").unlink() or (files / "link").symlink_to("/bin/true"),
        lambda files: (files / "more").symlink_to("app"),
        lambda files: (files / "more").touch(),
        lambda files: (files.parent / "build.json").write_bytes(bytes(9)),
        lambda files: (files.parent / "shape.json").write_bytes(b""),
    ],
)
def test_a_damaged_build_is_absent_until_it_is_made_again(tmp_path, damage):
    made = build(tmp_path, "key")
    assert build_cache.load(tmp_path, "key") == made
    damage(made.folder)
    assert build_cache.load(tmp_path, "key") is None
    assert build(tmp_path, "key") == build_cache.load(tmp_path, "key")
    assert names(tmp_path / "builds") == ["key"]


def test_a_build_stored_by_the_first_release_still_loads(tmp_path):
    made = build(tmp_path, "key")
    (made.folder.parent / "shape.json").unlink()
    assert build_cache.load(tmp_path, "key") == made


def test_builds_are_trimmed_by_last_use_and_a_draft_under_way_stays(tmp_path):
    for days, key in enumerate("abc", start=2):
        age(build(tmp_path, key).folder.parent, days)
    build_cache.load(tmp_path, "c")
    with build_cache.draft(tmp_path, "d") as draft:
        age(draft.folder.parent, 0.5)
        build_cache.trim(tmp_path, (), 250_000)
        assert names(tmp_path / "builds") == [draft.folder.parent.name, "a", "c"]


def test_the_builds_that_can_be_resumed_or_compared_with_are_never_trimmed(tmp_path):
    store = Store(tmp_path / "store")
    history = {
        "unfinished": {"finished": False, "status": {"unfinished": "pending"}},
        "lost": {"status": {"lost": "board-failed"}},
        "nano": {"boards": ["nano"]},
        "superseded": {},
        "latest": {},
        "failed": {"status": {"failed": "run-failed"}},
    }
    for minutes, (key, fields) in enumerate(history.items()):
        created = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(minutes=minutes)
        store.create(manifest(store, [key], created=created, **{"finished": True, **fields}))
        age(build(store.folder, key).folder.parent, 2)
    cache_limits.trim_caches(store)
    assert names(store.folder / "builds") == sorted(history)
    cache_limits.trim_caches(store, builds_limit=0)
    assert names(store.folder / "builds") == ["latest", "lost", "nano", "unfinished"]


def test_the_users_cache_is_trimmed_and_old_locks_go_unless_they_are_held(tmp_path, monkeypatch):
    monkeypatch.setitem(cache_limits.LIMIT_BYTES, "packages", 150)
    for days, name in enumerate(["new", "old"], start=1):
        (package := cache_folder() / "packages" / name).mkdir(parents=True)
        (package / "file").write_bytes(bytes(100))
        age(package, days)
    locks = cache_folder() / "locks"
    with cache.locked(locks / "held"):
        for name, days in {"held": 40, "stale": 40, "recent": 1}.items():
            (locks / f"{name}.lock").touch()
            age(locks / f"{name}.lock", days)
        cache_limits.trim_caches(Store(tmp_path / "absent"))
    assert names(cache_folder() / "packages") == ["new"]
    assert names(locks) == ["held.lock", "recent.lock"]


def test_cleaning_everything_keeps_the_salt_and_the_demos_results(monkeypatch):
    def no_engine():
        raise BuildError("no-docker", "There is no Docker.", None)

    monkeypatch.setattr(Engine, "connect", no_engine)
    before = cache.salted_digest("value")
    for name in ("packages", "snapshots", "demo-store"):
        cache.write(cache.entry(name, "entry"), "value")
    assert clean.prune_engine(None, everything=True) == "not running, and 14 bytes of downloads"
    assert [path.name for path in cache_folder().iterdir() if path.is_dir()] == ["demo-store"]
    assert cache.salted_digest("value") == before
