"""Serves a folder on loopback as web servers, Hugging Face's hub, Google's storage and Azure's do.

A server's `habits` are any of these:

    no ranges    it answers a request for a range with the whole file
    gzip         it compresses for clients that allow it, and then has no ranges
    always gzip  it compresses for all
    no length    its replies come in chunks, and it has no ranges
    cut gzip     it compresses, states no length, and hangs up halfway
    no version   it sends no ETag
    no listing   absent files are answered with 403
"""

import contextlib
import gzip
import hashlib
import http.server
import json
import re
import threading
import urllib.parse


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        server, path = self.server, urllib.parse.unquote(self.path.partition("?")[0])
        server.requests.append((self.command, path, self.headers))
        server.queries.append(self.path.partition("?")[2])
        if status := next((n for part, n in server.failures.items() if part in path), None):
            return self.send(status, b"")
        if path.startswith(("/api/", "/storage/")):
            answer = self.described(path)
            return self.send(200 if answer else 404, json.dumps(answer).encode())
        place = (
            r"^/(datasets/u/r/resolve/main/|download/storage/v1/b/bucket/o/|(account/)?bucket/)?"
        )
        if not (file := server.folder / re.sub(place, "", path)).is_file():
            return self.send(403 if "no listing" in server.habits else 404, b"")
        self.send_file(file.read_bytes())

    do_HEAD = do_GET

    def described(self, path):
        name = re.sub(r"^/storage/v1/b/bucket/o/?|.*/tree/main/?", "", path)
        if (file := self.server.folder / name).is_file():
            digest = hashlib.sha1(file.read_bytes()).hexdigest()
            facts = {"name": name, "bucket": "bucket", "size": file.stat().st_size, "etag": digest}
            return facts | {"kind": "storage#object", "type": "file", "path": name, "oid": digest}
        if "/tree/" in path:
            return [self.described(f"{path}/{each.name}") for each in file.iterdir()]
        if path.startswith("/api/"):
            return {"id": "u/r"}
        return None if name else {"kind": "storage#objects"}

    def send_file(self, body):
        habits, headers = self.server.habits, {}
        if "no version" not in habits:
            headers["ETag"] = f'"{hashlib.sha1(body).hexdigest()}"'
        if "x-ms-version" in self.headers:  # Azure always sends it, and obstore counts on that
            headers["Last-Modified"] = self.date_time_string(0)
        if "cut gzip" in habits:
            self.send_response(200)
            self.send_header("Content-Encoding", "gzip"), self.send_header("Connection", "close")
            self.end_headers()
            return self.wfile.write((zipped := gzip.compress(body))[: len(zipped) // 2])
        allows_gzip = "gzip" in self.headers.get("Accept-Encoding", "")
        if "always gzip" in habits or ("gzip" in habits and allows_gzip):
            return self.send(200, gzip.compress(body, 1), headers | {"Content-Encoding": "gzip"})
        wanted = self.headers["Range"] or self.headers["x-ms-range"]
        if not wanted or habits & {"no ranges", "no length"}:
            return self.send(200, body, headers)
        first, last = re.findall(r"(\d+)-(\d*)", wanted)[0]
        part = body[int(first) : int(last or len(body)) + 1]
        headers["Content-Range"] = f"bytes {first}-{int(first) + len(part) - 1}/{len(body)}"
        self.send(206 if part else 416, part, headers)

    def send(self, status, body, headers=()):
        length = {"Content-Length": len(body)}
        if "no length" in self.server.habits and body:
            length, body = (
                {"Transfer-Encoding": "chunked"},
                b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body),
            )
        self.send_response(status)
        for name, value in (dict(headers) | length).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.url = folder, f"http://127.0.0.1:{self.server_port}"
        self.habits, self.requests, self.queries = set(), [], []
        self.failures = {}  # the status for paths that contain a text

    def handle_error(self, *arguments):
        """Clients hang up on replies that they do not want."""

    def native_requests(self):
        return [each for each in self.requests if "object_store" in each[2].get("User-Agent", "")]


@contextlib.contextmanager
def running(folder):
    with Server(folder) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
