"""What the tests of the two APIs share: users, certificates and a generated gRPC client."""

import functools
import importlib
import json
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import grpc
import pytest

from harness import BIN, ROOT, run

EXAMPLES = ROOT / "docs" / "examples"
ITRACE_GID = 61234
NOBODY = 65534
# Options for subprocess that run a program as somebody else.
MEMBER = {"user": NOBODY, "group": NOBODY, "extra_groups": [ITRACE_GID]}
STRANGER = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
# Keeps snapshots small, and whatever else crashes on the machine out of the store.
QUIET = """
[code]
max_file_size = "4M"
[trigger.crash]
match = ["api_subject"]
[trigger.oom]
enabled = false
"""
SMALL = QUIET + '[sampling]\nfrequency = 29\n[scheduler]\nbuffer_per_cpu = "64K"\n'


def with_itrace_group(folder):
    """A prefix under which a program sees a group `itrace`, whether or not the machine has one."""
    if run("unshare", "--mount", "true", check=False).returncode != 0:
        pytest.skip("needs mount namespaces")
    (folder / "group").write_text(f"root:x:0:\nitrace:x:{ITRACE_GID}:\n")
    return ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/group && exec "$@"',
            folder / "group"]


def public_itracectl(folder):
    """A copy that other users can run, wherever the build is."""
    return shutil.copy(BIN / "itracectl", folder)


@contextmanager
def background(*command, **options):
    with subprocess.Popen([str(word) for word in command], text=True, stdout=subprocess.PIPE,
                          **options) as process:
        try:
            yield process
        finally:
            process.kill()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def archived_manifest(path):
    """The manifest in an .itrace file, as stock tar reads it."""
    return json.loads(run("tar", "--zstd", "-xOf", path, "manifest.json").stdout)


@functools.cache
def generated():
    """The folder of the Python client, generated as docs/grpc.md says."""
    folder = tempfile.TemporaryDirectory(prefix="itrace-stubs-")
    run("protoc", f"-I{ROOT / 'proto'}", f"--python_out={folder.name}",
        f"--grpc_out={folder.name}",
        f"--plugin=protoc-gen-grpc={shutil.which('grpc_python_plugin')}",
        "itrace/v1/recorder.proto", "itrace/v1/snapshot.proto")
    sys.path.insert(0, folder.name)
    return folder


class Rpc:
    """rpc.GetStatus(**fields) makes that call. Streams come back as iterators."""

    def __init__(self, target, credentials=None):
        generated()
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0),
                   ("grpc.http2.bdp_probe", 0)]
        self.channel = (grpc.secure_channel(target, credentials, options) if credentials
                        else grpc.insecure_channel(target, options))
        self.messages = importlib.import_module("itrace.v1.recorder_pb2")
        self.stub = importlib.import_module("itrace.v1.recorder_pb2_grpc").RecorderStub(
            self.channel)

    def __getattr__(self, method):
        def call(timeout=120, **fields):
            request = getattr(self.messages, f"{method}Request")(**fields)
            return getattr(self.stub, method)(request, timeout=timeout)
        return call

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()


@contextmanager
def refused(code, text=""):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code().name == code, caught.value.details()
    assert text in caught.value.details()


class Authority:
    """Certificates from the documented recipe."""

    def __init__(self, folder, addresses="DNS:localhost,IP:127.0.0.1"):
        self.folder = Path(folder)
        self.folder.mkdir()
        self.ca = self.folder / "ca.crt"
        self.issue("server", "host", addresses)

    def issue(self, kind, name, *alternative_names):
        run(EXAMPLES / "make-certificate", kind, name, *alternative_names, cwd=self.folder)

    def files(self, name):
        if not (self.folder / f"{name}.crt").exists():
            self.issue("client", name)
        return self.folder / f"{name}.crt", self.folder / f"{name}.key"

    def config(self, listen, roles):
        certificate, key = self.files("host")
        return (f'[remote]\nlisten = "{listen}"\ncertificate = "{certificate}"\nkey = "{key}"\n'
                f'client_ca = "{self.ca}"\n[remote.roles]\n'
                + "".join(f'"{name}" = {json.dumps(has)}\n' for name, has in roles.items()))

    def options(self, name):
        certificate, key = self.files(name)
        return ["--ca", self.ca, "--cert", certificate, "--key", key]

    def credentials(self, name, trusting=None):
        certificate, key = self.files(name)
        return grpc.ssl_channel_credentials((trusting or self).ca.read_bytes(), key.read_bytes(),
                                            certificate.read_bytes())
