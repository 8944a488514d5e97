"""Runs on the real ML-Chain's Python 3.9: `run FLAGS` is its server, and `call URL` prints what its client gets."""

import base64
import io
import json
import os
import re
import sys
import tempfile
from pathlib import Path

KEY = "open-sesame"


def keep_to_loopback(event, arguments):
    """Whatever ML-Chain or its libraries try, nothing leaves this machine, and the test hears of the attempt."""
    if event in ("socket.bind", "socket.connect", "socket.sendto"):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host not in ("127.0.0.1", "::1", b"127.0.0.1"):
        os.write(2, f"LEFT LOOPBACK: {event} {host}\n".encode())
        raise PermissionError(host)


def shown(value):
    """As JSON that keeps every type apart."""
    if type(value).__name__ == "ndarray":
        return {"array": [str(value.dtype), value.shape, repr(value.tolist())]}
    if isinstance(value, dict):
        return {repr(key): shown(item) for key, item in value.items()}
    if isinstance(value, (list, set)):
        return [type(value).__name__, *map(shown, sorted(value) if isinstance(value, set) else value)]
    return f"{type(value).__name__} {value!r}"


def image_files(folder):
    import numpy as np
    from PIL import Image

    pixels = np.arange(48, dtype=np.uint8).reshape(3, 4, 4) * 5
    rgb = Image.fromarray(pixels[..., :3])
    images = {"rgb.png": rgb, "rgb.bmp": rgb, "grey.png": rgb.convert("L"), "rgba.png": Image.fromarray(pixels)}
    for name, image in images.items():
        image.save(folder / name)
    rgb.save(folder / "pages.tiff", save_all=True, append_images=[rgb.rotate(180)])
    return [*images, "pages.tiff"]


def client_calls(folder, images):
    import numpy as np

    values = {
        "plain": [None, True, -(2**40), 0.1, "né 雪", {"a": [(1, 2)]}, [], {}],
        "not finite": [float("nan"), float("inf"), -float("inf")],
        "bytes": [b"\x00\xff", {"in": b""}],
        "set": {3, 1, 2},
        "complex": 1 + 2j,
        "scalars": [np.dtype(kind).type(1) for kind in "?bhilBHILfd"],
        "arrays": [np.arange(6).astype(kind).reshape(2, 3) for kind in (*"?BlefdF", ">i2", "U2", "S1")],
        "odd arrays": [np.array(7), np.zeros((0, 3)), np.arange(12).reshape(3, 4).T[::2]],
        "large array": np.arange(20_000, dtype=np.float32),
        "unknown wrapper": {"__type__": [99, "kept"]},
        "top-level bytes": b"\x00file",
        "path": folder / "rgb.png",
    }
    png = base64.b64encode((folder / "rgb.png").read_bytes()).decode()
    return {
        **{f"echo {name}": ("echo", [value], {}) for name, value in values.items()},
        **{f"image {name}": ("pixels", [], {"image": folder / name}) for name in images},
        **{f"fail {kind}": ("fail", [kind], {}) for kind in ("own", "plain", "assertion", "bug")},
        **{f"respond {kind}": ("respond", [kind], {}) for kind in ("raw", "json", "file")},
        **{name: (name, [], {}) for name in ("settings", "context", "internal", "listed", "unknown")},
        "predict": ("predict", [np.eye(2, dtype=np.float32)], {"scale": 0.5}),
        "array as text": ("predict", ["[[1, 2]]"], {}),
        "image as base64": ("pixels", [png], {}),
        "image as data URI": ("pixels", [f"data:image/png;base64,{png}"], {}),
        "picture": ("picture", [png], {}),
        "typed": ("typed", ["3", "0.25", "yes", 7, "é"], {}),
        "spare arguments": ("alone", ["a", "b"], {"c": 1}),
        "missing argument": ("alone", [], {}),
        "wrong argument": ("typed", ["three"], {}),
        "collections": ("collections", ["[1, 'a']", '{"a": null}', ["1", 2], {4}], {}),
        "either": ("either", ["7", "1.5"], {}),
        "own class": ("mirror", [{"x": 1, "y": 2}], {}),
        "batched": ("add", ["5"], {}),
        "whole batch": ("add_all", [[1, 2], 3], {}),
        "parallel": ("squares", [4], {}),
    }


def outcome(function, *values, **named):
    try:
        return shown(function(*values, **named))
    except Exception as error:
        code = re.search(r'"code": ?"(\w+)"', str(getattr(error, "msg", "")))
        return {"raised": [type(error).__name__, getattr(error, "status_code", None), code and code[1]]}


def through_the_client(url, serializer, calls):
    import numpy as np
    from mlchain.client import Client, HttpClient

    def connect(key=KEY, **options):
        return Client(key, url, serializer, headers={"mlchain-context-user": "ada"}).model(**options)

    model = connect()
    assert model.serializer_type == serializer  # without blosc, it would quietly be json
    found = {name: outcome(getattr(model, call[0]), *call[1], **call[2]) for name, call in calls.items()}
    found |= {f"key {key}": outcome(connect(key).echo, 1) for key in (None, "wrong")}
    checked = connect(check_status=True)
    # It sends no key for the description, so Emberlet tells it only the names.
    found["description"] = [sorted(checked.all_func_des), sorted(checked.all_func_params), outcome(checked.echo, 1)]
    if serializer == "msgpack":
        encoding = HttpClient(KEY, url, serializer, image_encoder="png", headers={})
        for shape in ((3, 4), (2, 2, 3), (1, 3, 4)):
            found[f"png of {shape}"] = outcome(encoding.echo, np.arange(12, dtype=np.uint8).reshape(shape))
    return found


def as_forms(url, folder, images):
    import httpx

    def upload(field, name, data=None):
        return {"files": {field: (name, io.BytesIO(data or (folder / name).read_bytes()))}}

    texts = {"items": "plain", "table": "{'a': 1}", "numbers": ["1", "2"], "unique": "{5}"}
    requests = {
        "fields": ("call/typed", {"data": {"count": "3", "ratio": "1e-2", "flag": "YES", "text": "é", "data": "é"}}),
        "query over form": ("call/typed?count=4", {"data": {"count": "3"}}),
        "by position": ("call/typed", {"data": {"__args__": ["3", "0.25"]}}),
        "collections": ("call/collections", {"data": texts}),
        "array": ("call/predict/", {"data": {"x": "[[1, 2]]"}}),
        "raw": ("call_raw/typed", {"data": {"count": "3"}}),
        "text file": ("call/typed", upload("text", "a.txt", "é".encode())),
        "any file": ("call/typed", upload("data", "a.bin", b"\xff")),
        "pages": ("call/pages", upload("images", "pages.tiff")),
        "picture": ("call/picture", upload("image", "rgba.png")),
        "wrong": ("call/typed", {"data": {"flag": "perhaps"}}),
        "missing": ("call/alone", {}),
        "unknown": ("call/nothing", {}),
        **{f"image {name}": ("call/pixels", upload("image", name)) for name in images},
        **{kind: (f"call/fail?kind={kind}", {}) for kind in ("own", "plain", "assertion")},
        **{kind: (f"call/respond?kind={kind}", {}) for kind in ("raw", "json", "file", "template")},
    }
    told = ("ping", "description", "list_all_function", "list_all_function_and_description")
    told += tuple(f"{route}/{name}" for route in ("get_params", "des_func") for name in ("predict", "nothing"))
    with httpx.Client(base_url=url, headers={"apikey": KEY}) as http:
        replies = {name: http.post(path, **options) for name, (path, options) in requests.items()}
        replies |= {path: http.get(f"api/{path}") for path in told}
    return {name: summary(reply, own_words=name in ("own", "plain", "assertion")) for name, reply in replies.items()}


def summary(reply, own_words):
    """Less what differs from call to call, and the server's own wording of an error."""
    media_type = reply.headers["content-type"].partition(";")[0]
    body = reply.json() if media_type == "application/json" else reply.text
    if isinstance(body, dict):
        varying = {"time", "request_id"} | (set() if own_words else {"error"})
        body = {key: "…" if key in varying else value for key, value in body.items()}
        if isinstance(body.get("output"), list) and "predict" in body["output"]:
            body["output"].sort()
    return [reply.status_code, media_type, reply.headers.get("response-type"), reply.headers.get("x-kind"), body]


def call(url):
    import mlchain
    import sentry_sdk

    with tempfile.TemporaryDirectory() as scratch:
        images = image_files(folder := Path(scratch))
        calls = client_calls(folder, images)
        found = {name: through_the_client(url, name, calls) for name in ("json", "msgpack", "msgpack_blosc")}
        found["forms"] = as_forms(url, folder, images)
    assert (mlchain.__version__, sentry_sdk.Hub.current.client) == ("0.3.1", None)
    print(json.dumps(found))


if __name__ == "__main__":
    sys.addaudithook(keep_to_loopback)
    if sys.argv[1] == "call":
        call(sys.argv[2])
    else:
        from mlchain.cli.main import main

        main()
