import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from unittest import mock

from emberlet.compat.mms.config import listed_models, to_flags
from emberlet.compat.mms.handler.inputs import json_or_literal
from emberlet.compat.mms.keys import read_file, resolve
from emberlet.compat.mms.layout import entry_point_of, read_archive
from emberlet.compat.mms.properties import format_properties, parse_properties
from emberlet.model.config import Overrides
from emberlet.model.folder import open_model
from emberlet.model.specs import ModelSpec
from emberlet.settings import Settings, read_settings


@cache
def _scratch():
    return tempfile.TemporaryDirectory()


def _written(name, data):
    (file := Path(_scratch().name, name)).parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(data)
    return file


def properties(data):
    with suppress(ValueError):
        found = parse_properties(data)
        assert parse_properties(format_properties(found)) == found


def config(data):
    no_certificate = mock.patch("emberlet.compat.mms.tls.tls_flags", return_value={})  # making one writes files
    with mock.patch.dict(os.environ), no_certificate:
        found = resolve(read_file(str(_written("config.properties", data))), {})
        read_settings(flags := to_flags(found, {}))
        listed_models(found, flags)


def _open(folder):
    with open_model(ModelSpec(str(folder)), Settings(dialect="mms"), Overrides()) as model:
        read_archive(model.path)
        return entry_point_of(model).file


def manifest(data):
    _open(_written("new/MAR-INF/MANIFEST.json", data).parents[1])


def old_manifest(data):
    _open(_written("old/MANIFEST.json", data).parent)


def literal(data):
    json_or_literal(data, Settings())


SEEDS = {
    properties: [b"a=1\r\n b : 2\rc 3\n#x\\\n", b"a\\ b\\=c==\\u00e9\\t\\ud83d\\ude00,\\\n  2"],
    config: [
        b"inference_address=https://[::1]:80\nmanagement_address=unix:/a\nmodel_store=.\nload_models=a=b.mar,ALL",
        b"default_workers_per_model=2\njob_queue_size=3\nmax_request_size=9\nnumber_of_gpu=1\ndebug=true",
        b"blacklist_env_vars=(A|B){2}.*\ncors_allowed_origin=*\ndefault_response_timeout=1\nkeystore=$$HOME$$",
    ],
    manifest: [b'{"runtime":"python2","model":{"modelName":"m","handler":"a/b.py:c"},"engine":{"engineName":"x"}}'],
    old_manifest: [b'{"Engine":{"MXNet":1.2},"Model":{"Model-Name":"m","Service":"s.py","Signature":"s.json"}}'],
    literal: [b"[1, 2.5, NaN]", b"({'a': b'\\x00', (1, 2): {-3+4j}}, None,)"],
}
