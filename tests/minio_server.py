"""A real S3 server on loopback. `make test-all` installs it, if it finds micromamba."""

import contextlib
import itertools
import os
import pathlib
import shutil
import socket
import subprocess
import sys
import time
import urllib.request

import s3_server

MISSING = "needs MinIO, which `make test-all` installs from conda-forge if it finds micromamba"
KEYS = {"key": "dummy", "secret": "dummy-secret"}


def program():
    beside_python = pathlib.Path(sys.prefix, "minio", "bin")
    return shutil.which("minio", path=f"{beside_python}{os.pathsep}{os.environ['PATH']}")


class Server(s3_server.Server):
    """It checks signatures, so its region is not the one that a client would guess."""

    keys, region = KEYS, "eu-north-1"

    def afresh(self):
        import s3fs

        options = self.options | {"client_kwargs": {"region_name": self.region}}
        self.system = s3fs.S3FileSystem(**options, use_listings_cache=False)
        self.bucket = f"bucket-{next(self._numbers)}"
        self.system.mkdir(self.bucket)
        self.url = f"s3://{self.bucket}"
        return self


def _is_ready(port):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with contextlib.suppress(OSError):
        opener.open(f"http://127.0.0.1:{port}/minio/health/cluster", timeout=5).close()
        return True
    return False


@contextlib.contextmanager
def running(folder):
    folder.mkdir(exist_ok=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = {
        "HOME": str(folder),
        "MINIO_ROOT_USER": KEYS["key"],
        "MINIO_ROOT_PASSWORD": KEYS["secret"],
        "MINIO_SITE_REGION": Server.region,
        "MINIO_CI_CD": "on",  # it may then use the system's own disk
        # Without these it would listen on a second port, and ask its maker for updates.
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }
    command = [program(), "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            for tries in itertools.takewhile(lambda _: not _is_ready(port), itertools.count()):
                assert process.poll() is None and tries < 600, "MinIO did not start"
                time.sleep(0.05)
            yield Server(port)
        finally:
            process.kill()
