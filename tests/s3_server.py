"""moto's S3 server on loopback, in a process of its own, with faults that a test can switch on."""

import contextlib
import datetime
import functools
import http.client
import itertools
import json
import logging
import os
import random
import socket
import subprocess
import sys
import threading
import time

KEYS = {"key": "dummy", "secret": "dummy"}
CONDITIONS = {"HTTP_IF_MATCH", "HTTP_IF_NONE_MATCH"}
ANSWERS = {
    "busy": (503, "SlowDown"),
    "dropped": (503, "SlowDown"),
    "denied": (403, "AccessDenied"),
    "unconditional": (501, "NotImplemented"),
}


class Faults:
    """Settings, each a share of the requests whose path has `only` in it, unless it says else:

    busy         answers 503
    dropped      closes the connection instead of answering
    lost         does the work, and then closes it
    cut          closes it in the middle of the data
    short        answers in good form, but with half of the data
    denied       answers 403
    delay        seconds that are added to every request
    careless     if true, conditions on writes are ignored
    unconditional  if true, a write with a condition is answered with 501, as by Backblaze B2
    most         how many faults there are to be, at most
    """

    def __init__(self, app):
        self._app, self._writing = app, threading.Lock()  # moto's conditions are not atomic
        self.ahead = datetime.timedelta()  # of the store's clock, against the real one
        self._reset({})

    def _reset(self, settings):
        self._settings, self._random = settings, random.Random(0)
        self._counts = {"requests": 0, "bytes": 0, "faults": 0, "together": 0, "native": 0}
        self._running = 0

    def __call__(self, environ, start_response):
        if environ["PATH_INFO"] == "/_faults":
            counts = json.dumps(self._counts).encode()
            self._reset(json.loads(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))))
            start_response("200 OK", [])
            return [counts]
        if environ["PATH_INFO"] == "/_clock":
            self.ahead = datetime.timedelta(seconds=float(environ["QUERY_STRING"]))
            start_response("200 OK", [])
            return []
        counts, self._running = self._counts, self._running + 1
        counts["requests"] += 1
        counts["native"] += "object_store" in environ.get("HTTP_USER_AGENT", "")
        counts["together"] = max(counts["together"], self._running)
        time.sleep(self._settings.get("delay", 0))
        self._running = max(self._running - 1, 0)
        if fault := self._pick(environ):
            counts["faults"] += 1
        status, headers, body = self._answer(environ, fault)
        if fault in ("dropped", "lost"):
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        if fault in ("cut", "short"):
            body = body[: len(body) // 2]
        if fault == "short":
            headers["Content-Length"] = str(len(body))
        counts["bytes"] += len(body) * ("HTTP_RANGE" in environ)
        start_response(status, list(headers.items()))
        return [body]

    def _pick(self, environ):
        settings, request = self._settings, f"{environ['REQUEST_METHOD']} {environ['PATH_INFO']}"
        if not all(part in request for part in settings.get("only", "").split()):
            return None
        if settings.get("unconditional") and environ.keys() & CONDITIONS:
            return "unconditional"
        kinds = ["busy", "dropped", "lost", "denied"]
        kinds += ["cut", "short"] * ("HTTP_RANGE" in environ)
        if self._counts["faults"] < settings.get("most", 1 << 60):
            return next((k for k in kinds if self._random.random() < settings.get(k, 0)), None)

    def _answer(self, environ, fault):
        from werkzeug.wrappers import Request, Response

        if fault in ANSWERS:
            Request(environ).get_data()
            status, code = ANSWERS[fault]
            answer = Response(f"<Error><Code>{code}</Code><Message>No</Message></Error>", status)
        else:
            if self._settings.get("careless"):
                environ.pop("HTTP_IF_MATCH", None), environ.pop("HTTP_IF_NONE_MATCH", None)
            with self._writing if environ["REQUEST_METHOD"] != "GET" else contextlib.nullcontext():
                answer = Response.from_app(self._app, environ, buffered=True)
        return answer.status, dict(answer.headers), answer.get_data()


class Server:
    keys, region = KEYS, "us-east-1"

    def __init__(self, port):
        self.port, self._numbers = port, itertools.count()
        self.endpoint = f"http://127.0.0.1:{port}"
        self.options = self.keys | {"endpoint_url": self.endpoint}

    def environment(self):
        """With this, a client that is given no options goes to this server too."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.keys["key"],
            "AWS_SECRET_ACCESS_KEY": self.keys["secret"],
            "AWS_DEFAULT_REGION": self.region,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }

    def _request(self, method, path, body=None):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, path, body)
            return connection.getresponse().read()

    def faults(self, **settings):
        """Sets them anew. Returns the counts since the last call."""
        return json.loads(self._request("POST", "/_faults", json.dumps(settings)))

    def set_clock(self, seconds_ahead):
        """Objects that are written from now on get a later time."""
        self._request("POST", f"/_clock?{seconds_ahead}")

    def afresh(self):
        import s3fs

        self.faults()
        self.set_clock(0)
        self.bucket = f"bucket-{next(self._numbers)}"
        self._request("PUT", f"/{self.bucket}")
        self.url = f"s3://{self.bucket}"
        self.system = s3fs.S3FileSystem(**self.options, use_listings_cache=False)
        return self

    def names(self, folder):
        return sorted(name.rpartition("/")[2] for name in self.system.find(f"{self.url}/{folder}/"))


@contextlib.contextmanager
def running():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = os.environ | {"AWS_EC2_METADATA_DISABLED": "true"}
    with subprocess.Popen([sys.executable, __file__], env=environment, **pipes) as process:
        try:
            yield Server(int(process.stdout.readline()))
        finally:
            process.kill()


def main():
    from moto.moto_server.werkzeug_app import create_backend_app
    from moto.s3 import models
    from moto.s3.models import FakeKey
    from werkzeug.serving import make_server

    # moto would load the whole of an object for each range of it.
    FakeKey.value = property(functools.lru_cache(64)(FakeKey.value.fget), FakeKey.value.fset)
    logging.disable()
    app, real_now = Faults(create_backend_app("s3")), models.utcnow
    models.utcnow = lambda: real_now() + app.ahead
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()  # until its parent has gone


if __name__ == "__main__":
    main()
