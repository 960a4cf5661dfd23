"""gRPC over mutual TLS, on loopback and in network namespaces of the test's own."""

import base64
import hashlib
import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import grpc
import pytest

from api_support import (EXAMPLES, SMALL, Authority, Rpc, archived_manifest, background,
                         free_port, generated, refused)
from harness import BIN, SANITIZE, compile_program, run, wait_for

ROLES = {"admin": ["take", "read", "administer"], "oncall": ["take", "read"], "alarm": ["take"],
         "viewer": ["read"], "spiffe://example.org/probe": ["read"]}


class Remote:
    def __init__(self, start_daemon, scratch):
        self.authority = Authority(scratch / "pki")
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.daemon = start_daemon(self.config())

    def config(self, roles=ROLES):
        return SMALL + self.authority.config(self.address, roles)

    def rpc(self, name):
        return Rpc(self.address, self.authority.credentials(name))

    def ctl(self, name, *words, **options):
        return run(BIN / "itracectl", "--host", self.address, *self.authority.options(name), *words,
                   **options)

    def large_snapshot(self):
        """One that no buffer between the daemon and a client can hold."""
        snapshot = self.daemon.snapshot()
        (Path(snapshot["path"]) / "buildid" / "filler").write_bytes(os.urandom(48 << 20))
        return snapshot["id"]

    def memory(self):
        status = Path(f"/proc/{self.daemon.process.pid}/status").read_text()
        return int(re.search(r"RssAnon:\s+(\d+)", status)[1]) << 10


@pytest.fixture
def remote(start_daemon, scratch):
    return Remote(start_daemon, scratch)


def test_grpcurl_takes_and_downloads_by_reflection(remote, scratch):
    if not shutil.which("grpcurl"):
        pytest.skip("grpcurl is not on PATH")
    certificate, key = remote.authority.files("oncall")

    def grpcurl(*words, request=None):
        data = [] if request is None else ["-d", json.dumps(request)]
        return run("grpcurl", "-cacert", remote.authority.ca, "-cert", certificate, "-key", key,
                   *data, remote.address, *words).stdout

    assert {"itrace.v1.Recorder", "grpc.health.v1.Health"} <= set(grpcurl("list").split())
    assert json.loads(grpcurl("grpc.health.v1.Health/Check"))["status"] == "SERVING"
    name = json.loads(grpcurl("itrace.v1.Recorder/TakeSnapshot", request={"reason": "why"}))["id"]
    output = grpcurl("itrace.v1.Recorder/DownloadSnapshot", request={"id": name})
    chunks = json.loads("[" + output.replace("}\n{", "},{") + "]")
    data = b"".join(base64.b64decode(chunk.get("data", "")) for chunk in chunks)
    assert hashlib.sha256(data).hexdigest() == chunks[-1]["sha256"]
    (scratch / "a.itrace").write_bytes(data)
    assert archived_manifest(scratch / "a.itrace")["trigger"]["reason"] == "why"


def test_the_python_example_takes_and_downloads(remote, scratch):
    name = run(sys.executable, EXAMPLES / "take_snapshot.py", remote.address, remote.authority.ca,
               *remote.authority.files("oncall"), cwd=scratch,
               env={"PYTHONPATH": generated().name}).stdout.strip()
    trigger = archived_manifest(scratch / name)["trigger"]
    assert trigger["reason"] == "from Python"
    assert trigger["requested_by"].startswith('"oncall" at 127.0.0.1:')


def test_a_caller_who_may_only_take_cannot_tell_what_runs(remote):
    def answer(rpc, match):
        snapshot = rpc.TakeSnapshot(match=[match])
        return sorted(field.name for field, _ in snapshot.ListFields())

    with remote.rpc("alarm") as rpc:
        assert answer(rpc, "comm=itraced") == answer(rpc, "comm=no-such-thing")
        assert "size_bytes" not in answer(rpc, "comm=itraced")
        assert rpc.GetStatus().store.size_bytes == 0
    with remote.rpc("oncall") as rpc, refused("NOT_FOUND"):
        rpc.TakeSnapshot(match=["comm=no-such-thing"])


def test_bad_certificates_and_plaintext_are_refused(remote, scratch):
    ours = remote.authority
    certificate, key = ours.files("admin")
    with remote.rpc("admin") as rpc:
        rpc.GetStatus()
    (scratch / "request").write_text(
        run("openssl", "req", "-new", "-subj", "/CN=admin", "-key", key).stdout)
    run("openssl", "x509", "-req", "-in", scratch / "request", "-CA", ours.ca, "-CAkey",
        ours.folder / "ca.key", "-days", "0", "-out", certificate)
    time.sleep(1.1)
    assert "has expired" in remote.ctl("admin", "status", check=False).stderr

    foreign = Authority(scratch / "foreign")
    for credentials in (None, grpc.ssl_channel_credentials(ours.ca.read_bytes()),
                        ours.credentials("admin"), foreign.credentials("admin", trusting=ours),
                        ours.credentials("host")):
        with Rpc(remote.address, credentials) as rpc, refused("UNAVAILABLE"):
            rpc.TakeSnapshot()
    assert remote.daemon.snapshots() == []

    def complaint(ca, issuer):
        files = issuer.files("oncall")
        return run(BIN / "itracectl", "--host", remote.address, "--ca", ca, "--cert", files[0],
                   "--key", files[1], "status", check=False).stderr

    assert "--ca signed the host's" in complaint(foreign.ca, ours)
    assert "client_ca signed your" in complaint(ours.ca, foreign)


def test_each_call_needs_its_role(remote):
    with remote.rpc("alarm") as rpc:
        taken = rpc.TakeSnapshot()
        assert taken.id and not taken.processes and not taken.code
    needs = {"take": ["TakeSnapshot"],
             "read": ["ListSnapshots", "ListBugs", "GetSnapshot", "DownloadSnapshot",
                      "ListTriggers", "Watch"],
             "administer": ["DeleteSnapshot", "PinSnapshot", "Pause", "Resume", "Lend",
                            "AddTrigger", "RemoveTrigger"]}
    for role, name in (("take", "viewer"), ("read", "alarm"), ("administer", "oncall")):
        with remote.rpc(name) as rpc:
            rpc.GetStatus()
            for method in needs[role]:
                with refused("PERMISSION_DENIED", f'"{name}" lacks the role {role}'):
                    list(getattr(rpc, method)())
    with remote.rpc("intern") as rpc:
        methods = rpc.messages.DESCRIPTOR.services_by_name["Recorder"].methods_by_name
        assert set(methods) == {"GetStatus"}.union(*needs.values())
        for method in methods:
            with refused("PERMISSION_DENIED", '"intern" its roles under [remote.roles]'):
                list(getattr(rpc, method)())
    remote.authority.issue("client", "probe", "URI:spiffe://example.org/probe")
    assert taken.id in remote.ctl("probe", "list").stdout
    wait_for(lambda: re.search(r'take by "viewer" at \S+ failed', remote.daemon.log()), "the log")


def test_no_id_reaches_outside_the_store(remote):
    snapshot = remote.daemon.snapshot()
    outside = shutil.copytree(snapshot["path"], remote.daemon.state / "outside")
    with remote.rpc("admin") as rpc:
        for name in ("../outside", str(outside), "..", ".", "", snapshot["id"] + "/..", "*",
                     snapshot["id"] + "\0", "%2e%2e%2foutside", "x" * 5000):
            for method in ("GetSnapshot", "DownloadSnapshot", "PinSnapshot", "DeleteSnapshot"):
                with refused("INVALID_ARGUMENT", "is not a snapshot id"):
                    list(getattr(rpc, method)(id=name))
        with refused("NOT_FOUND"):
            rpc.DeleteSnapshot(id="outside")
        with refused("INVALID_ARGUMENT"):
            rpc.ListSnapshots(page_token="../outside")
    assert (outside / "perf.data").exists() and len(remote.daemon.snapshots()) == 1


def test_certificates_roles_and_address_change_without_a_restart(remote, scratch):
    old, renewed = remote.authority, Authority(scratch / "renewed")
    with remote.rpc("viewer") as rpc:
        watch = rpc.Watch()
        watch.initial_metadata()
        shutil.copy(renewed.folder / "host.key", old.folder)
        remote.ctl("viewer", "status")  # Half renewed: the old pair stays in use.
        for name in ("host.crt", "ca.crt"):
            shutil.copy(renewed.folder / name, old.folder)
        with Rpc(remote.address, old.credentials("viewer")) as late, refused("UNAVAILABLE"):
            late.GetStatus()
        remote.authority = renewed
        remote.ctl("alarm", "snapshot")
        assert any(event.kind == "snapshot_created" for event in watch)

        remote.daemon.reload(remote.config().replace("host.key", "missing.key"))
        remote.ctl("viewer", "status")
        remote.address = f"127.0.0.1:{free_port()}"
        remote.daemon.reload(remote.config({"intern": ["read"]}))
        with refused("CANCELLED"):
            list(watch)
    remote.ctl("intern", "list")
    assert "no role" in remote.ctl("viewer", "list", check=False).stderr
    remote.daemon.reload(SMALL)
    assert "Connection refused" in remote.ctl("intern", "list", check=False).stderr


def test_a_huge_manifest_reaches_a_client_with_default_limits(remote):
    snapshot = remote.daemon.snapshot()
    path = Path(snapshot["path"]) / "manifest.json"
    processes = [{"pid": pid, "cgroup": "/kubepods.slice" * 40} for pid in range(1, 9001)]
    path.write_text(json.dumps({**json.loads(path.read_text()), "processes": processes}))
    with remote.rpc("oncall") as rpc:
        answer = rpc.GetSnapshot(id=snapshot["id"])
    assert len(answer.processes) > 5000 and answer.omitted_entries == 9000 - len(answer.processes)
    assert len(remote.daemon.json("info", snapshot["id"])["processes"]) == 9000


def test_listing_is_paged(remote):
    with remote.rpc("oncall") as rpc:
        names = [rpc.TakeSnapshot().id for _ in range(5)]
        pages = [rpc.ListSnapshots(page_size=2)]
        while pages[-1].next_page_token:
            pages.append(rpc.ListSnapshots(page_size=2, page_token=pages[-1].next_page_token))
    assert [[s.id for s in page.snapshots] for page in pages] == [names[:2], names[2:4], names[4:]]


def test_slow_downloads_cost_little_and_outlive_deletion(remote):
    name = remote.large_snapshot()
    before = remote.memory()
    with remote.rpc("oncall") as rpc:
        stalled = [rpc.DownloadSnapshot(id=name) for _ in range(8)]
        firsts = [next(download) for download in stalled]
        with refused("RESOURCE_EXHAUSTED", "8 downloads"):
            list(rpc.DownloadSnapshot(id=name))
        with remote.rpc("viewer") as other:
            tail = list(other.DownloadSnapshot(id=name, offset=(40 << 20) + 1))
            with refused("OUT_OF_RANGE"):
                list(other.DownloadSnapshot(id=name, offset=1 << 40))
        # Unchecked, the eight would hold 384 MiB.
        assert remote.memory() - before < 80 << 20 or SANITIZE

        remote.daemon.ctl("delete", name)
        data = b"".join(chunk.data for chunk in [firsts[0], *stalled[0]])
    assert (hashlib.sha256(data).hexdigest(), len(data)) == (tail[-1].sha256, tail[-1].total_bytes)
    assert b"".join(chunk.data for chunk in tail) == data[(40 << 20) + 1:]
    wait_for(lambda: not any("filler" in files for _, _, files in os.walk(remote.daemon.state)),
             "the last reader to let go")


def test_get_resumes_after_a_cut(remote, scratch):
    name = remote.large_snapshot()

    def forward(source, target, limit):
        with suppress(OSError):
            while limit > 0 and (data := source.recv(1 << 16)):
                target.sendall(data)
                limit -= len(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def relay(listener):
        for limit in (20 << 20, 1 << 30):
            with listener.accept()[0] as client, \
                    socket.create_connection(("127.0.0.1", remote.port)) as server:
                threading.Thread(target=forward, args=(client, server, 1 << 30)).start()
                forward(server, client, limit)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, args=(listener,), daemon=True).start()
        remote.address = f"127.0.0.1:{listener.getsockname()[1]}"
        remote.ctl("viewer", "get", "latest", "-o", scratch / "a.itrace")
    assert archived_manifest(scratch / "a.itrace")["id"] == name
    wait_for(lambda: f"downloads snapshot {name} from byte" in remote.daemon.log(), "the log")


def test_commands_work_remotely(remote, scratch):
    subject = compile_program("api_subject.c", scratch / "api_subject")
    remote.ctl("admin", "trigger", "add", "spin", "on=function", f"binary={subject}",
               "function=spin_a_while", "match=nothing")
    remote.daemon.reload(remote.config().replace("frequency = 29", "frequency = 499"))
    run(subject)
    name = remote.ctl("admin", "snapshot", "api_subject").stdout.strip()
    for words in ("status", "list", "info", "pin latest", "unpin latest", "pause", "resume",
                  "trigger list", "trigger remove spin", "lend -- echo lent"):
        assert remote.ctl("admin", *words.split()).stdout
    for words in ("perf latest -- script --no-inline", "show latest",
                  "export latest --format folded"):
        assert "spin_a_while" in remote.ctl("viewer", *words.split()).stdout
    remote.ctl("admin", "delete", name)


def test_three_hosts_answer_one_command(start_daemon, scratch):
    addresses = [f"192.0.2.{4 * index + 2}" for index in range(3)]
    authority = Authority(scratch / "pki", ",".join(f"IP:{address}" for address in addresses))
    if run("unshare", "--net", "ip", "link", "add", "name", "v0", "type", "veth", "peer", "name",
           "v1", check=False).returncode != 0:
        pytest.skip("needs network namespaces and veth")
    with background("unshare", "--net", "sh", "-c", "echo ready; exec cat",
                    stdin=subprocess.PIPE) as hub:
        hub.stdout.readline()

        def inside(process):
            return ["nsenter", f"--net=/proc/{process.pid}/ns/net"]

        daemons = [start_daemon(SMALL + authority.config("0.0.0.0:7464", ROLES),
                                ["unshare", "--net"]) for _ in addresses]
        for index, daemon in enumerate(daemons):
            run(*inside(hub), "ip", "-batch", "-", input=f"""
                link add name to{index} type veth peer name uplink netns {daemon.process.pid}
                address add 192.0.2.{4 * index + 1}/30 dev to{index}
                link set to{index} up""".strip())
            run(*inside(daemon.process), "ip", "-batch", "-",
                input=f"address add {addresses[index]}/30 dev uplink\nlink set uplink up")
        command = [*inside(hub), BIN / "itracectl", *authority.options("oncall"),
                   *(f"--host={address}:7464" for address in addresses), "snapshot"]

        hosts = json.loads(run(*command, "--json", "-o", scratch / "all").stdout)["hosts"]
        manifests = [archived_manifest(host["file"]) for host in hosts]
        assert [m["id"] for m in manifests] == [daemon.snapshots()[0]["id"] for daemon in daemons]
        assert len({m["correlation_id"] for m in manifests} - {""}) == 1

        # The first host still gets its packets, and no longer answers them.
        run(*inside(daemons[0].process), "ip", "address", "flush", "dev", "uplink")
        with background(*command, "-o", scratch / "two", stderr=subprocess.STDOUT) as client:
            assert any(f"{addresses[0]}:7464: no connection" in line for line in client.stdout)
            given_up = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
            assert client.wait() == 1
    delivered = {archived_manifest(file)["id"] for file in (scratch / "two").iterdir()}
    assert delivered == {daemon.snapshots()[1]["id"] for daemon in daemons[1:]}
    assert max(delivered) < given_up, "the others had to wait for the dead host"


def test_200_unruly_clients_stop_nothing(remote, scratch):
    subject = compile_program("api_subject.c", scratch / "api_subject")
    daemon, credentials = remote.daemon, remote.authority.credentials("oncall")
    daemon.reload(remote.config() + '[store]\nmax_size = "400M"\n')
    daemon.snapshot()

    def open_sockets():
        listing = run("ls", "-l", f"/proc/{daemon.process.pid}/fd", check=False).stdout
        return listing.count("socket:")

    def clients_sockets():
        """Python's gRPC keeps some of those whose handshake it gave up on."""
        peer = f"0100007F:{remote.port:04X}"
        return sum(line.split()[2].endswith(peer) and line.split()[3] == "01"
                   for table in ("tcp", "tcp6")
                   for line in Path("/proc/net", table).read_text().splitlines())

    def kind_of(error):
        """Leaked connections can so far pass the limit that the next are closed unanswered."""
        if error.code() != grpc.StatusCode.UNAVAILABLE:
            return error.code().name
        return "RESOURCE_EXHAUSTED" if clients_sockets() > 256 else error.details()

    before = open_sockets()
    stop = threading.Event()

    def client(seed):
        chance, outcomes = random.Random(seed), Counter()
        while not stop.wait(chance.uniform(0, 2)):
            with Rpc(remote.address, credentials) as rpc:
                for _ in range(chance.randint(1, 4)):
                    action = chance.choice(["take", "list", "list", "download", "download"])
                    patience = chance.choice([0.005, 0.1, 20])
                    try:
                        if action == "take":
                            rpc.TakeSnapshot(last={"nanos": 20_000_000}, timeout=patience)
                        elif action == "list":
                            rpc.ListSnapshots(timeout=patience)
                        else:
                            download = rpc.DownloadSnapshot(id="latest", timeout=patience)
                            list(zip(range(chance.randint(1, 8)), download))
                        outcomes[action] += 1
                    except grpc.RpcError as error:
                        # gRPC 1.51's client can overwrite connect()'s errno before it looks.
                        if not error.details().endswith(f":{remote.port}: Invalid argument"):
                            outcomes[kind_of(error)] += 1
                    stop.wait(chance.uniform(0, 1))
        return outcomes

    with ThreadPoolExecutor(200) as pool, ExitStack() as cleanup:
        cleanup.callback(stop.set)
        # Connected first: on a busy machine a new handshake waits behind those of the 200.
        bystander = cleanup.enter_context(remote.rpc("viewer"))
        bystander.GetStatus()
        clients = [pool.submit(client, seed) for seed in range(200)]
        start, slowest, crasher = time.monotonic(), 0, None
        while (asked := time.monotonic()) < start + 60:
            assert daemon.status()["state"] == "recording"
            slowest = max(slowest, time.monotonic() - asked)
            assert bystander.GetStatus().state == "recording"
            if not crasher and asked > start + 30:
                with background("sh", "-c", f"ulimit -c 0; exec {subject} crash") as crasher:
                    assert crasher.wait() == -signal.SIGSEGV
                wait_for(lambda: any(s["trigger"]["pid"] == crasher.pid
                                     for s in daemon.snapshots()), "the crash's snapshot")
            time.sleep(0.5)
    outcomes = sum((finished.result() for finished in clients), Counter())
    print(f"{dict(outcomes)}; slowest status {slowest:.2f} s")
    assert crasher and {"take", "list", "download"} <= set(outcomes)
    assert set(outcomes) <= {"take", "list", "download", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED"}
    wait_for(lambda: open_sockets() - clients_sockets() <= before + 4, "connections to close", 120)
    daemon.ctl("--timeout=5min", "snapshot", timeout=310)  # After all those still queued.
    assert not any(snapshot["damaged"] for snapshot in daemon.snapshots())


def test_metrics(start_daemon):
    port = free_port()
    daemon = start_daemon(SMALL + f'[metrics]\nlisten = "127.0.0.1:{port}"\n')
    daemon.snapshot()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/metrics") as response:
        lines = response.read().decode().splitlines()
    values = {line.split()[0]: float(line.split()[1]) for line in lines if line[0] != "#"}
    for name in ("up", 'history_seconds{source="sampling"}', "snapshots_saved_total",
                 "snapshot_seconds_total", "store_bytes"):
        assert values[f"itraced_{name}"] > 0
    assert {"itraced_losses_total", 'itraced_trigger_fired_total{trigger="crash"}',
            'itraced_trigger_suppressed_total{trigger="crash"}'} <= set(values)
    daemon.reload(SMALL)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
