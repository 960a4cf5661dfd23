"""[upload] and `itracectl --store`, against MinIO."""

import hashlib
import json
import os
import random
import re
import signal
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

from analysts import analysed
from couriers import OURS, await_count, couriers, crash
from harness import BIN, compile_program, run, wait_for
from object_store import MINIO, ObjectStore, free_port

OUTAGE_SECONDS = float(os.environ.get("ITRACE_OUTAGE_SECONDS", 3))


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    if not MINIO.exists():
        pytest.skip(f"{MINIO} is not installed")
    with ObjectStore(tmp_path_factory.mktemp("minio")) as started:
        yield started


@pytest.fixture
def bugs(scratch):
    return compile_program("bugs.c", scratch / "bugs", "-Wl,--build-id")


def ctl(minio, prefix, *arguments, env=None, **options):
    return run(BIN / "itracectl", "--store", f"s3://crashes/{prefix}", *arguments,
               env=minio.environment if env is None else env, **options)


def listed(minio, prefix, *arguments):
    found = json.loads(ctl(minio, prefix, "--json", "list", *arguments).stdout)
    return found["bugs" if "--group" in arguments else "snapshots"]


def files_of(folder):
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest()
            for path in Path(folder).rglob("*") if path.is_file() and path.name != "summary.json"}


def unpacked(archive, folder):
    folder.mkdir()
    run("tar", "-xf", archive, "-C", folder)
    return folder


def test_a_crash_is_redacted_and_shown_with_no_daemon(start_daemon, scratch, minio):
    daemon = start_daemon(OURS + minio.config("fleet") + '[notify.a]\nexec = ["/bin/true"]\n')
    planted = compile_program("planted.cc", scratch / "planted", "-std=c++20")
    crash(planted, "throw", "MARKargs", env={"SECRET": "MARKenvi"})
    await_count(daemon, "upload", "sent", 1)
    headline = daemon.ctl("show", "latest").stdout.splitlines()[0]
    (local,) = analysed(daemon, 1)
    daemon.stop()
    planted.unlink()

    text = ctl(minio, "fleet", "show", "latest").stdout
    assert text.splitlines()[0] == headline and f" on {os.uname().nodename}" in text
    assert "toil" in ctl(minio, "fleet", "export", local["id"][:18], "--format", "folded").stdout
    assert local["analysis"]["signature"] in ctl(minio, "fleet", "info").stdout
    index, archive = minio.keys("fleet/")
    assert minio.requests[-1].startswith("GET /crashes/fleet/index/")
    assert [line for line in minio.requests if line.startswith("PUT")][-1].endswith(index)
    (scratch / "raw.itrace").write_bytes(minio.curl(archive))
    files = list(unpacked(scratch / "raw.itrace", scratch / "raw").iterdir())
    assert b"MARK" not in b"".join([minio.curl(index), *map(Path.read_bytes, files)])
    assert "MARK" not in daemon.log()

    ctl(minio, "fleet", "get", "latest", "--redact", "-o", scratch / "public.itrace")
    public = run(BIN / "itracectl", "show", scratch / "public.itrace").stdout
    assert public.splitlines()[0] == headline and f" on {os.uname().nodename}" not in public


def test_a_whole_snapshot_comes_back_whole_and_its_code_goes_once(start_daemon, scratch, minio,
                                                                  bugs):
    prefix = "env=prod/ü 1"
    daemon = start_daemon(OURS + minio.config(prefix, "redact = false"))
    minio.requests.clear()
    for bug in "parse", "parse", "price":
        crash(bugs, bug)
    await_count(daemon, "upload", "sent", 3)
    code = [line for line in minio.requests if re.match("PUT .*/code/", line)]
    digest = hashlib.sha256(bugs.read_bytes()).hexdigest()
    assert len(code) == len(set(code)) and any(digest in line for line in code)
    bugs.unlink()

    local = daemon.snapshots()
    assert [each["id"] for each in listed(minio, prefix)] == [each["id"] for each in local]
    assert [(bug["site"].split()[0], bug["count"], bug["hosts"])
            for bug in listed(minio, prefix, "--group")] == [("parse", "2", 1), ("price", "1", 1)]
    ctl(minio, prefix, "get", "latest", "-o", scratch / "back.itrace")
    assert files_of(unpacked(scratch / "back.itrace", scratch / "back")) == files_of(
        local[-1]["path"])
    assert ctl(minio, prefix, "show", "latest").stdout == daemon.ctl(
        "show", "latest", env={"TZ": "UTC"}).stdout
    assert "price ()" in ctl(minio, prefix, "debug", "latest", "--", "-batch", "-ex", "bt").stdout

    minio.requests.clear()
    ctl(minio, prefix, "show", "latest", "--summary")
    assert len(minio.requests) == 3 and not any("/code/" in line for line in minio.requests)

    (key,) = [key for key in minio.keys(prefix) if digest in key]
    minio.put_all({urllib.request.quote(key): scratch / "back.itrace"})
    shown = ctl(minio, prefix, "show", "latest")
    assert "is damaged" in shown.stderr and "died of SIGSEGV" in shown.stdout
    assert ctl(minio, prefix, "get", "latest", "-o", scratch / "no", check=False).returncode == 1


def test_every_snapshot_arrives_once_and_whole_through_an_outage_and_kills(start_daemon, scratch,
                                                                           minio, bugs):
    with bugs.open("ab") as program:
        program.write(random.randbytes(20 << 20))
    metrics = f"127.0.0.1:{free_port()}"
    daemon = start_daemon(OURS + f'[metrics]\nlisten = "{metrics}"\n'
                          + minio.config("outage", "redact = false"))
    minio.stop()
    crash(bugs, "parse")
    await_count(daemon, "upload", "failures", 1)
    daemon.kill()
    crash(bugs, "price")
    daemon.start()
    crash(bugs, "render")
    await_count(daemon, "upload", "waiting", 3)
    time.sleep(OUTAGE_SECONDS)
    assert re.search(r"\nupload +3 .*\S", daemon.ctl("status").stdout)
    assert 'itraced_outbox_waiting{destination="upload"} 3' in run(
        "curl", "-s", "--noproxy", "*", f"http://{metrics}/metrics").stdout

    minio.hold_at = "partNumber=2"
    minio.start()
    assert minio.holding.wait(120)
    minio.hold_at = ""
    assert len(minio.keys("outage/", "uploads=")) == 1 and listed(minio, "outage") == []
    (courier,) = couriers(daemon)
    assert "MARK" not in Path(f"/proc/{courier}/cmdline").read_text()
    whole_machine = daemon.snapshot()
    os.kill(courier, signal.SIGKILL)
    assert await_count(daemon, "upload", "sent", 4, timeout=180)["dropped"] == "0"

    (seen,) = [each for each in whole_machine["processes"]
               if each["pid"] == courier and each["exe"].endswith("itraced-courier")]
    assert seen["memory_withheld"]
    assert minio.keys("outage/", "uploads=") == [] and len(minio.keys("outage/index/")) == 4
    for snapshot in daemon.snapshots():
        ctl(minio, "outage", "get", snapshot["id"], "-o", scratch / "back.itrace")
        back = unpacked(scratch / "back.itrace", scratch / snapshot["id"])
        assert files_of(back) == files_of(snapshot["path"])


def test_wrong_credentials_are_said_and_the_right_ones_need_no_reload(start_daemon, scratch, minio,
                                                                      bugs):
    right = minio.credentials.read_text()
    own = scratch / "credentials"
    own.write_text(right.replace("MARKsecret", "MARKwrong"))
    daemon = start_daemon(OURS + minio.config("keys", 'match = ["comm=bugs"]').replace(
        str(minio.credentials), str(own)))
    crash(bugs, "parse")
    problem = await_count(daemon, "upload", "failures", 1)["problem"]
    assert problem.endswith("answered 403 SignatureDoesNotMatch; check the secret key")
    own.write_text(right)
    assert await_count(daemon, "upload", "sent", 1)["problem"] == ""
    assert "MARK" not in daemon.log()


def test_only_what_is_saved_after_it_was_turned_on_is_sent(start_daemon, minio, bugs):
    daemon = start_daemon(OURS)
    crash(bugs, "parse")
    analysed(daemon, 1)
    daemon.reload(OURS + minio.config("later"))
    taken = daemon.snapshot("--last", "1s", "--reason", "MARKreason")
    assert await_count(daemon, "upload", "sent", 1)["waiting"] == 0
    (found,) = listed(minio, "later", "comm=itraced")
    assert (found["id"], found["trigger"]["reason"]) == (taken["id"], "")
    assert listed(minio, "later", "comm=nobody-has-this") == []
    daemon.reload(OURS)
    wait_for(lambda: not (daemon.state / "outbox").exists(), "the outbox to go")
    assert daemon.status()["destinations"] == []


def test_lists_turn_pages_and_read_no_more_than_they_must(start_daemon, scratch, minio, bugs):
    daemon = start_daemon(OURS + minio.config("pages"))
    crash(bugs, "parse")
    await_count(daemon, "upload", "sent", 1)
    (key,) = minio.keys("pages/index/")
    (real,) = listed(minio, "pages")
    facts = key.partition("~")[2]
    (scratch / "empty").touch()
    # From the year 1999, by their inverted digits.
    older = {f"pages/index/80009898-999999-{number:06x}-00000000~{facts}": scratch / "empty"
             for number in range(1100)}
    # Another machine has chosen the same id.
    twin = re.sub(r"\w{8}~", "ffffffff~", key)
    minio.put_all({**older, twin: scratch / "empty", "pages/index/README": scratch / "empty"})

    def requests(*arguments):
        minio.requests.clear()
        return len(listed(minio, "pages", *arguments)), len(minio.requests)

    assert requests() == (1102, 2)
    assert requests("--group") == (1, 2)
    assert requests("--since", "1h ago") == (2, 1)
    assert requests(f"host={os.uname().nodename}", "comm=bugs", "--since", "1h ago") == (2, 1)
    assert requests("host=elsewhere") == (0, 2)
    refused = ctl(minio, "pages", "info", real["id"], check=False)
    assert refused.returncode == 2 and f"{real['id']}-ffffffff" in refused.stderr
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
    assert "died of" in ctl(minio, "pages", "show", f"{real['id']}-{boot}").stdout
    assert "damaged" in ctl(minio, "pages", "info", "19990101-000000-000007", check=False).stderr


def test_the_client_takes_a_profile_as_the_aws_cli_does(minio, scratch):
    (scratch / ".aws").mkdir()
    (scratch / ".aws/credentials").write_text(
        minio.credentials.read_text().replace("default", "fleet"))
    (scratch / ".aws/config").write_text(
        f"[profile fleet]\nendpoint_url = {minio.endpoint}\ns3 =\n  addressing_style = path\n")
    found = ctl(minio, "none", "list", env={"HOME": str(scratch), "AWS_PROFILE": "fleet"})
    assert found.stderr == "No snapshots found.\n"


@pytest.mark.parametrize("url, change, command, status, complaint", [
    ("s3://crashes/none", {}, ["show", "latest"], 1, "has no snapshots yet"),
    ("s3://nowhere", {}, ["list"], 1, "NoSuchBucket; make the bucket"),
    ("s3://crashes", {"AWS_SECRET_ACCESS_KEY": "MARKwrong"}, ["list"], 1, "check the secret key"),
    ("s3://crashes", {"AWS_ACCESS_KEY_ID": ""}, ["list"], 1, "set AWS_ACCESS_KEY_ID"),
    ("crashes", {}, ["list"], 2, "write s3://BUCKET/PREFIX"),
    ("s3://crashes", {}, ["delete", "latest"], 2, "needs a daemon")])
def test_the_client_says_what_is_wrong(minio, url, change, command, status, complaint):
    result = run(BIN / "itracectl", "--store", url, *command, env={**minio.environment, **change},
                 check=False, stdin=subprocess.DEVNULL)
    assert result.returncode == status and complaint in result.stderr
    assert "MARK" not in result.stderr
