"""The download cache, shared between processes and kept within its limit."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from emberlet.settings import MEBIBYTE
from support.downloads import BIG, cached_names, read, sha256
from support.remote import Holder, file
from support.servers import wait_for


@pytest.mark.slow
def test_processes_that_fetch_at_once_share_one_download(web, start):
    url = web.put("/m", file(BIG, cut=600_000, pause=(resume := threading.Event())))
    holders = [start(Holder, url) for _ in range(4)]
    wait_for(lambda: web.requests and all(holder.stderr for holder in holders))
    resume.set()
    [(_, digest)] = {holder.result() for holder in holders}
    assert digest == sha256(BIG)
    assert web.statuses() == [200, 304, 304, 304]


@pytest.mark.slow
@pytest.mark.parametrize("next_name", ["m", "other"])
def test_the_next_fetch_clears_up_after_a_kill(web, start, cache, next_name):
    holder = start(Holder, web.put("/m", file(BIG, cut=600_000, pause=(resume := threading.Event()))))
    wait_for(lambda: any(path.stat().st_size for path in cache.glob("*/files/m")))
    holder.kill()
    resume.set()
    assert read(web.put(f"/{next_name}", file(BIG))) == BIG
    assert len(list(cache.iterdir())) == 1


def test_a_held_copy_outlasts_a_change_and_pruning(web, start, cache):
    url = web.put("/m", file(b"one"), file(b"two"))
    holder = start(Holder, url)
    held = Path(holder.result()[0])
    assert read(url, max_cache_mb=1 / MEBIBYTE) == b"two"
    assert held.read_bytes() == b"one"
    holder.kill()
    read(url, max_cache_mb=1 / MEBIBYTE)
    assert not list(cache.iterdir())


def test_pruning_never_takes_a_copy_from_under_a_reader(web, cache):
    names = [f"m{turn % 3}" for turn in range(120)]
    urls = {name: web.put(f"/{name}", file(name.encode())) for name in names}
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda name: read(urls[name], max_cache_mb=1 / MEBIBYTE).decode(), names)) == names


def test_the_least_recently_used_copy_goes_first(web, cache):
    for name, body in [("a", BIG), ("b", BIG), ("a", BIG), ("c", BIG), ("too-big", BIG * 3)]:
        read(web.put(f"/{name}", file(body)), max_cache_mb=2)
    assert cached_names(cache) == ["a", "c"]


@pytest.mark.parametrize("victim", ["*/files/m", "*/record.json"])
def test_a_damaged_copy_is_replaced(web, cache, victim):
    read(url := web.put("/m", file(BIG)) + f"#sha256={sha256(BIG)}")
    next(cache.glob(victim)).write_bytes(b"{")
    assert read(url) == BIG
    assert cached_names(cache) == ["m"]
