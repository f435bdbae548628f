"""Keys, the lock and trimming, which every cache shares."""

import time

import pytest

from crossprof import cache
from crossprof.resources import cache_folder
from support.caches import DAY


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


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
