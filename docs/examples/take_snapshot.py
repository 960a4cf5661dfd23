#!/usr/bin/python3
"""Takes a snapshot on a remote machine and downloads it. docs/grpc.md says how to run this."""
# mypy: disable-error-code="import"

import hashlib
import os
import sys
from pathlib import Path

import grpc
from itrace.v1 import recorder_pb2, recorder_pb2_grpc


def main(address: str, ca: str, certificate: str, key: str) -> None:
    credentials = grpc.ssl_channel_credentials(
        root_certificates=Path(ca).read_bytes(), private_key=Path(key).read_bytes(),
        certificate_chain=Path(certificate).read_bytes())
    os.umask(0o077)  # A snapshot holds other people's memory.
    with grpc.secure_channel(address, credentials) as channel:
        recorder = recorder_pb2_grpc.RecorderStub(channel)
        snapshot = recorder.TakeSnapshot(
            recorder_pb2.TakeSnapshotRequest(reason="from Python"), timeout=120)
        path = Path(f"{Path(snapshot.id).name}.itrace")
        digest = hashlib.sha256()
        with path.open("wb") as file:
            request = recorder_pb2.DownloadSnapshotRequest(id=snapshot.id)
            for chunk in recorder.DownloadSnapshot(request):
                file.write(chunk.data)
                digest.update(chunk.data)
    if digest.hexdigest() != chunk.sha256:
        sys.exit(f"{path} does not match its checksum")
    print(path)


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(f"usage: {sys.argv[0]} HOST:PORT CA CERTIFICATE KEY")
    main(*sys.argv[1:])
