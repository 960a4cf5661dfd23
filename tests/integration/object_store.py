"""MinIO on loopback, behind a relay that notes each request and can hold one up."""

import contextlib
import os
import re
import select
import socket
import socketserver
import subprocess
import threading
import time
from pathlib import Path
from xml.etree import ElementTree

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "itraced"
MINIO = CACHE / "minio/bin/minio"
KEY_ID, SECRET = "MARKkeyid", "MARKsecret/0123+456789"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class ObjectStore:
    """It has the bucket `crashes`. Curl is the judge of what that holds."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.direct = f"http://127.0.0.1:{free_port()}"
        self.requests: list[str] = []
        # A request that has this text is not passed on.
        self.hold_at = ""
        self.holding = threading.Event()
        self.process: subprocess.Popen[bytes] | None = None
        store = self

        class Relay(socketserver.BaseRequestHandler):
            def handle(self) -> None:
                with contextlib.suppress(OSError):
                    store.relay(self.request)

        self.server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay)
        self.server.daemon_threads = True
        self.endpoint = f"http://127.0.0.1:{self.server.server_address[1]}"
        self.credentials = folder / "credentials"
        self.credentials.touch(0o600)
        self.credentials.write_text(
            f"[default]\naws_access_key_id = {KEY_ID}\naws_secret_access_key = {SECRET}\n")
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "TZ": "UTC",
                            "AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET,
                            "AWS_ENDPOINT_URL": self.endpoint}

    def __enter__(self) -> "ObjectStore":
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        self.start()
        self.curl("", "-X", "PUT")
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self.server.shutdown()
        self.server.server_close()

    def start(self) -> None:
        self.process = subprocess.Popen(
            [MINIO, "server", "--quiet", "--address", self.direct.removeprefix("http://"),
             self.folder / "data"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
            env={"MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_BROWSER": "off",
                 "MINIO_UPDATE": "off", "HOME": str(self.folder)})
        deadline = time.monotonic() + 60
        while subprocess.run(["curl", "-sf", "--noproxy", "*",
                              f"{self.direct}/minio/health/cluster"]).returncode != 0:
            if time.monotonic() > deadline:
                raise TimeoutError("MinIO did not start")
            time.sleep(0.1)

    def stop(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def relay(self, client: socket.socket) -> None:
        with socket.create_connection(("127.0.0.1", int(self.direct.rpartition(":")[2]))) as server:
            held = False
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 20)):
                    return
                if line := source is client and re.match(rb"([A-Z]+ /\S*) HTTP/1.1\r\n", data):
                    self.requests.append(line[1].decode())
                    if held := bool(self.hold_at) and self.hold_at in self.requests[-1]:
                        self.holding.set()
                if not held:
                    (server if source is client else client).sendall(data)

    def signing(self) -> list[str]:
        return ["curl", "-sSf", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3", "--user",
                f"{KEY_ID}:{SECRET}", "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]

    def curl(self, path: str, *arguments: str) -> bytes:
        return subprocess.run([*self.signing(), *arguments, f"{self.direct}/crashes/{path}"],
                              check=True, stdout=subprocess.PIPE).stdout

    def keys(self, prefix: str, query: str = "list-type=2") -> list[str]:
        """The first thousand of the bucket that begin so. With "uploads=", unfinished ones."""
        found = ElementTree.fromstring(self.curl(f"?{query}")).findall(".//{*}Key")
        return [key.text for key in found if key.text and key.text.startswith(prefix)]

    def put_all(self, objects: dict[str, Path]) -> None:
        orders = "".join(f'upload-file = "{file}"\nurl = "{self.direct}/crashes/{key}"\n'
                         for key, file in objects.items())
        subprocess.run([*self.signing(), "--parallel", "--no-progress-meter", "--config", "-"],
                       input=orders, text=True, check=True)

    def config(self, prefix: str, more: str = "") -> str:
        return (f'[upload]\nurl = "s3://crashes/{prefix}"\nendpoint = "{self.endpoint}"\n'
                f'credentials = "{self.credentials}"\n{more}\n')
