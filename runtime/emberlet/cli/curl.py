"""A curl command that gets an answer from a model."""

import shlex

import orjson

from emberlet import codecs
from emberlet.serving.samples import sample_request
from emberlet.serving.servable import Servable
from emberlet.settings import Settings

_LONGEST_INLINE_BODY = 600


def curl_command(address: str, path: str, servable: Servable, settings: Settings) -> str:
    is_socket = address.startswith("unix:")
    target = shlex.join(["--unix-socket", address[5:], f"http://localhost{path}"] if is_socket else [address + path])
    url = target + ' -H "x-api-key: $API_KEY"' * bool(settings.api_keys)
    samples = servable.model.config.samples
    if not samples:
        example = servable.pool.describe().example
        if _is_json(example):
            return _curl(url, codecs.JSON, example)
        program = f"import json; print(json.dumps({example}))"
        return f"python3 -c {shlex.quote(program)} | {_curl(url, codecs.JSON, '@-')}"
    request = sample_request(samples[0])
    content_type = request.headers.get("content-type", codecs.BYTES)
    text = request.body.decode(errors="replace").strip()
    if content_type == codecs.JSON and _is_json(text):
        text = orjson.dumps(orjson.loads(text)).decode()
    # The file's path means nothing outside a container, so a short sample goes in the command.
    inline = len(text) <= _LONGEST_INLINE_BODY and text.isascii() and text.isprintable() and not text.startswith("@")
    return _curl(url, content_type, text if inline else f"@{samples[0].input}")


def _curl(url: str, content_type: str, data: str) -> str:
    return f"curl {url} " + shlex.join(["-H", f"content-type: {content_type}", "--data-binary", data])


def _is_json(text: str) -> bool:
    try:
        orjson.loads(text)
    except ValueError:
        return False
    return True
