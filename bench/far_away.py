"""Puts a server on loopback at a distance: a relay, in a process of its own, delays each request.

Replies pass through `splice`, so the relay takes little of the CPU that the client needs.
"""

import contextlib
import fcntl
import os
import socket
import subprocess
import sys
import threading
import time

PIPE_BYTES = 1 << 20


@contextlib.contextmanager
def delayed(port, seconds):
    """Yield a port that leads to this one. It is for requests that have no body."""
    command = [sys.executable, __file__, str(port), str(seconds)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


def pass_requests(client, server, seconds):
    with contextlib.suppress(OSError):
        while request := client.recv(1 << 16):
            time.sleep(seconds)
            server.sendall(request)
    with contextlib.suppress(OSError):
        server.shutdown(socket.SHUT_RDWR)


def pass_replies(server, client):
    outlet, inlet = os.pipe()
    fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    with server, client, contextlib.suppress(OSError):
        while nbytes := os.splice(server.fileno(), inlet, PIPE_BYTES):
            while nbytes:
                nbytes -= os.splice(outlet, client.fileno(), nbytes)
        client.shutdown(socket.SHUT_RDWR)
    os.close(outlet), os.close(inlet)


def serve(listener, port, seconds):
    while True:
        client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        threading.Thread(target=pass_requests, args=(client, server, seconds), daemon=True).start()
        threading.Thread(target=pass_replies, args=(server, client), daemon=True).start()


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    arguments = listener, int(sys.argv[1]), float(sys.argv[2])
    threading.Thread(target=serve, args=arguments, daemon=True).start()
    print(listener.getsockname()[1], flush=True)
    sys.stdin.read()  # until its parent has gone
