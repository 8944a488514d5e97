"""The floor under any server on uvicorn: no routes, limits, checks or metrics."""

import orjson
import predictors

predict = predictors.load()


async def app(scope, receive, send):
    body, more = b"", True
    while more:
        message = await receive()
        body, more = body + message.get("body", b""), message.get("more_body")
    reply = orjson.dumps({"outputs": predict([orjson.loads(body)["inputs"]])[0]}) if body else b""
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": reply})
