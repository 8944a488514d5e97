"""Fetches a URL in this process, and looks in the download cache."""

import hashlib

import pytest

from emberlet.model.remote import DownloadError, fetch
from emberlet.settings import Settings

BIG = bytes(range(256)) * 4096  # one mebibyte


def read(url, check=None, **settings):
    with fetch(url, Settings(**settings), check) as path:
        if path.is_file():
            return path.read_bytes()
        return {str(found.relative_to(path)): found.read_bytes() for found in path.rglob("*") if found.is_file()}


def failure(url, **settings):
    with pytest.raises(DownloadError) as caught:
        read(url, **settings)
    return caught.value


def sha256(body):
    return hashlib.sha256(body).hexdigest()


def cached_names(cache):
    return sorted(path.name for path in cache.glob("*/files/*"))
