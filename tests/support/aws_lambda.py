"""The handler under the real awslambdaric, fed by a Runtime API whose deadlines a test can set."""

import base64
import json
import queue
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.servers import Process


class InvocationError(Exception):
    def __init__(self, report):
        super().__init__(report["errorMessage"])
        self.type = report["errorType"]


class Function(Process):
    def __init__(self, folder, env, python=sys.executable):
        self._events, self._results = events, results = queue.Queue(), queue.Queue()

        class RuntimeApi(BaseHTTPRequestHandler):
            def do_GET(self):
                if self.path.endswith("/restore/next"):
                    event = dict, b""
                elif (event := events.get()) is None:
                    return
                headers, body = event
                self.send_response(200)
                for name, value in (headers() | {"Content-Length": len(body)}).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

            def do_POST(self):
                results.put((self.path, self.rfile.read(int(self.headers["Content-Length"]))))
                self.send_response(202)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._api = ThreadingHTTPServer(("127.0.0.1", 0), RuntimeApi)
        threading.Thread(target=self._api.serve_forever, args=(0.01,), daemon=True).start()
        variables = {"AWS_LAMBDA_RUNTIME_API": f"127.0.0.1:{self._api.server_port}", "AWS_LAMBDA_FUNCTION_NAME": "fn"}
        super().__init__([python, "-m", "awslambdaric", "emberlet.aws_lambda.handler"], folder, variables | env)

    def invoke(self, event, seconds=30, client_context=None, trace=None):
        self.request_id = str(uuid.uuid4())

        def headers():
            return {
                **({"Lambda-Runtime-Trace-Id": trace} if trace else {}),
                "Content-Type": "application/json",
                "Lambda-Runtime-Aws-Request-Id": self.request_id,
                "Lambda-Runtime-Deadline-Ms": int((time.time() + seconds) * 1000),
                "Lambda-Runtime-Invoked-Function-Arn": "arn:aws:lambda:us-east-1:000000000000:function:fn",
            } | ({"Lambda-Runtime-Client-Context": json.dumps(client_context)} if client_context else {})

        self._events.put((headers, json.dumps(event).encode()))
        path, body = self._results.get(timeout=60)
        self.reply_bytes = len(body)
        if path.endswith("/error"):
            raise InvocationError(json.loads(body))
        return json.loads(body)

    def kill(self):
        super().kill()
        self._events.put(None)
        self._api.shutdown()
        self._api.server_close()


GATEWAYS = ("url", "http", "http-stage", "http-v1-stage", "rest", "alb", "alb-multi")


def http_event(gateway, path, body=b"", headers=None, method="POST"):
    headers = {"host": "example.test", **(headers or {})}
    binary = not body.isascii()
    event = {"body": (base64.b64encode(body) if binary else body).decode(), "isBase64Encoded": binary}
    stage = "prod" if gateway.endswith("stage") or gateway == "rest" else "$default"
    path = f"/prod{path}" if gateway.endswith("stage") else path
    multi = {name: [value] for name, value in headers.items()}
    if gateway in ("url", "http", "http-stage"):
        context = {"stage": stage, "http": {"method": method, "path": path, "sourceIp": "192.0.2.1"}}
        return event | {"version": "2.0", "rawPath": path, "headers": headers, "requestContext": context}
    event |= {"httpMethod": method, "path": path}
    if gateway.startswith("alb"):
        form = {"multiValueHeaders": multi} if gateway == "alb-multi" else {"headers": headers}
        return event | form | {"requestContext": {"elb": {"targetGroupArn": "arn"}}}
    event |= {"resource": "/{proxy+}", "headers": headers, "multiValueHeaders": multi, "queryStringParameters": None}
    return event | {"requestContext": {"stage": stage}} | ({} if gateway == "rest" else {"version": "1.0"})


def body_of(reply):
    return base64.b64decode(reply["body"]) if reply["isBase64Encoded"] else reply["body"].encode()
