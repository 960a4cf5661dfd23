"""[notify.NAME] tells a program or a URL, and no receiver holds anything up."""

import http.server
import json
import os
import shutil
import subprocess
import threading
import urllib.request

import pytest

from analysts import analysed
from awkward import ready
from couriers import HOSTILE, OURS, await_count, couriers, crash, destination
from harness import BIN, ROOT, compile_program, is_running, run, wait_for
from object_store import free_port
from subjects import triggered_pids


@pytest.fixture
def bugs(scratch):
    return compile_program("bugs.c", scratch / "bugs")


@pytest.fixture
def hook():
    """A receiver that gives `answers` in turn, and then 200. With None it never answers."""
    over = threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            assert self.headers["Content-Type"] == "application/json"
            status = server.answers.pop(0) if server.answers else 200
            if status is None:
                return over.wait()
            if status == 200:
                server.bodies.append(body)
            self.send_response(status)
            self.end_headers()

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.answers, server.bodies = [], []
    server.url = f"http://127.0.0.1:{server.server_address[1]}/MARKtoken"
    threading.Thread(target=server.serve_forever).start()
    yield server
    over.set()
    server.shutdown()
    server.server_close()


def program_receiver(scratch, script='cat >>"$1"'):
    inbox = scratch / "inbox"
    inbox.touch()
    inbox.chmod(0o666)
    words = json.dumps(["/bin/sh", "-c", script, "sh", str(inbox)])
    return inbox, f"[notify.page]\nexec = {words}\n"


def filtered(name, url):
    example = ROOT / f"packaging/notify/{name}.jq"
    return (f'[notify.{name}]\nurl = "{url}"\n'
            f"filter = {json.dumps(['/usr/bin/jq', example.read_text()])}\n")


def test_a_program_gets_the_summary_without_privilege_or_memory(start_daemon, scratch):
    inbox, receiver = program_receiver(
        scratch, 'grep -E "^(Uid|CapEff|NoNewPrivs)" /proc/self/status >>"$1"; cat >>"$1"')
    daemon = start_daemon(OURS + receiver)
    daemon.snapshot("--last", "1ms")
    planted = compile_program("planted.cc", scratch / "planted", "-std=c++20")
    pid = crash(planted, "throw", "MARKargs")
    await_count(daemon, "notify.page", "sent", 1)
    *status, line = inbox.read_text().splitlines()
    assert [each.split()[1] for each in status] == ["1879048192", "0" * 16, "1"]
    assert "MARK" not in line
    alert = json.loads(line)
    (snapshot,) = analysed(daemon, 1, "planted", "signature=1")
    assert alert["headline"] == daemon.ctl("show", alert["id"]).stdout.splitlines()[0]
    assert alert["explanation"] == ["A C++ exception was thrown and not caught."]
    assert [alert[key] for key in ("signature", "count", "host", "pid", "fetch")] == [
        snapshot["analysis"]["signature"], 1, os.uname().nodename, pid,
        "itracectl show " + snapshot["id"]]
    assert any("toil at planted.cc:" in frame for frame in alert["stack"])


def test_a_crash_loop_gives_one_notification_even_across_a_restart(start_daemon, bugs, hook):
    daemon = start_daemon(OURS + f'[notify.new]\nurl = "{hook.url}"\nnew_signatures_only = true\n'
                          '[notify.all]\nexec = ["/bin/true"]\n')
    for _ in range(5):
        crash(bugs, "parse")
    await_count(daemon, "notify.all", "sent", 5)
    daemon.stop()
    daemon.start()
    for bug in "parse", "price":
        crash(bugs, bug)
    await_count(daemon, "notify.all", "sent", 2)
    await_count(daemon, "notify.new", "sent", 1)
    assert [alert["site"].split()[0] for alert in hook.bodies] == ["parse", "price"]


def test_a_hung_receiver_delays_nothing_and_its_alert_outlasts_a_kill(start_daemon, scratch, bugs,
                                                                      hook):
    inbox, receiver = program_receiver(scratch)
    hook.answers = [None, 503, 404]
    daemon = start_daemon(OURS + receiver + f'[notify.hook]\nurl = "{hook.url}"\n')
    pids = [crash(bugs, bug) for bug in ("parse", "price")]
    await_count(daemon, "notify.page", "sent", 2)
    stuck = destination(daemon, "notify.hook")
    assert (stuck["waiting"], stuck["failures"]) == (2, "0")
    (courier,) = couriers(daemon)
    daemon.kill()
    wait_for(lambda: not is_running(courier), "the courier to end with its daemon")
    daemon.start()
    assert await_count(daemon, "notify.hook", "sent", 2)["failures"] == "2"
    assert sorted(alert["pid"] for alert in hook.bodies) == sorted(pids)
    assert "answered 503" in daemon.log() and "MARKtoken" not in daemon.log()


def test_what_a_receiver_cannot_take_is_given_up_and_said(start_daemon, bugs, hook):
    hook.answers = [400]
    daemon = start_daemon(OURS + f'[notify.hook]\nurl = "{hook.url}"\n'
                          '[notify.other]\nexec = ["/bin/true"]\nmatch = ["comm=other"]\n')
    crash(bugs, "parse")
    assert await_count(daemon, "notify.hook", "dropped", 1)["waiting"] == 0
    assert "answered 400; give it what it expects" in daemon.ctl("status").stdout
    assert destination(daemon, "notify.other")["sent"] == "0"


def test_a_receiver_that_crashes_is_not_told_of_itself(start_daemon, scratch, bugs):
    inbox, receiver = program_receiver(
        scratch, f'sleep 1000 & echo $! >>"$1"; ulimit -c 0; {bugs} render; true')
    daemon = start_daemon(OURS + receiver)
    crash(bugs, "parse")
    analysed(daemon, 2)
    crash(bugs, "price")
    analysed(daemon, 4)
    assert await_count(daemon, "notify.page", "sent", 2)["waiting"] == 0
    left_behind = inbox.read_text().split()
    assert len(left_behind) == 2
    wait_for(lambda: not any(map(is_running, left_behind)), "its children to be ended")


def test_the_end_of_a_helper_is_no_exit_to_tell_of(start_daemon, bugs, hook):
    daemon = start_daemon(OURS + '[trigger.exit]\nmatch = ["comm=itraced-*"]\n'
                          f'[notify.hook]\nurl = "{hook.url}"\n')
    for count, bug in enumerate(("parse", "price"), 1):
        crash(bugs, bug)
        await_count(daemon, "notify.hook", "sent", count)
    assert triggered_pids(daemon) == [alert["pid"] for alert in hook.bodies]


def test_a_missing_program_keeps_no_daemon_from_recording(start_daemon, scratch, bugs):
    daemon = start_daemon(OURS + f'[notify.page]\nexec = ["{scratch}/page"]\n')
    crash(bugs, "parse")
    assert "status 127" in await_count(daemon, "notify.page", "failures", 1)["problem"]
    assert "notify.page.exec: names no program" in daemon.log()
    shutil.copy("/bin/true", scratch / "page")
    await_count(daemon, "notify.page", "sent", 1)


def test_a_stall_says_who_waits_for_whom(start_daemon, scratch, hook):
    program = compile_program("stalls.cc", scratch / "stalls", "-O2")
    start_daemon(f'[notify.hook]\nurl = "{hook.url}"\non = ["stall"]\n[trigger.stall]\n'
                 f'match = ["exe={program}"]\nstate = ["lock"]\nlonger_than = "500ms"\n')
    with ready(program, "deadlock"):
        alert = wait_for(lambda: hook.bodies, "the alert")[0]
    assert "has been waiting for a lock" in alert["headline"]
    assert alert["explanation"][0].startswith("Deadlock: ") and alert["stack"]


def test_the_examples_reach_a_chat_and_alertmanager_as_data(start_daemon, scratch, bugs, hook):
    address = f"127.0.0.1:{free_port()}"
    (scratch / "routes.yml").write_text("route: {receiver: nobody}\nreceivers: [{name: nobody}]\n")
    with subprocess.Popen(["prometheus-alertmanager", f"--config.file={scratch}/routes.yml",
                           f"--storage.path={scratch}/alerts", f"--web.listen-address={address}",
                           "--cluster.listen-address="], stderr=subprocess.DEVNULL) as manager:
        try:
            url = f"http://{address}/api/v2/alerts"
            daemon = start_daemon(OURS + filtered("chat", hook.url) + filtered("alertmanager", url))
            crash(shutil.copy(bugs, scratch / HOSTILE[5:]), "parse")
            await_count(daemon, "notify.alertmanager", "sent", 1)
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            (alert,) = json.load(opener.open(url))
        finally:
            manager.kill()
    (snapshot,) = analysed(daemon, 1)
    assert alert["labels"]["signature"] == snapshot["analysis"]["signature"]
    assert alert["annotations"]["summary"].startswith("`id`<!channel>\" (pid ")
    text = wait_for(lambda: hook.bodies, "the message")[0]["text"]
    assert text.startswith("```\n'id'&lt;!channel&gt;\" (pid ") and text.endswith("\n```")
    assert text.count("`") == 6 and "<" not in text and "parse at bugs.c:" in text


@pytest.mark.parametrize("text, complaint", [
    ("[notify.a]", "set one of exec and url"),
    ('[notify.a]\nexec = ["/bin/true"]\nurl = "https://x/MARK"', "set one of exec and url"),
    ('[notify]\nurl = "https://x/MARK"', "write [notify.NAME]"),
    ('[notify.a]\nurl = "hooks.example.com/MARK"', "write it like https://"),
    ('[notify.a]\nurl = https://x/MARK', "put the value in quotes"),
    ('[notify.a]\nexec = "/bin/true --now"', "each argument apart"),
    ('[notify.a]\nexec = ["/etc/passwd"]', "is not executable"),
    ('[notify.a]\nexec = ["/bin/true"]\non = ["crashes"]', 'did you mean "crash"'),
    ('[notify.a]\nexec = ["/bin/true"]\nnew_only = true', "unknown key"),
    ('[upload]\nredact = false', "has no url"),
    ('[upload]\nurl = "s3://b/p"', "set credentials"),
    ('[upload]\nurl = "https://x/b"\ncredentials = "/etc/passwd"', "write s3://BUCKET/PREFIX"),
    ('[upload]\nurl = "s3://b"\ncredentials = "id:MARK"', "names no file"),
    ('[upload]\nurl = "s3://b"\ncredentials = "/etc/passwd"\nendpoint = "http://a:MARK@x"',
     "has credentials"),
    ('[kubernetes]\nbundles = ["/run/containerd"]', "one * for a container's id")])
def test_a_setting_that_cannot_work_is_refused_and_no_secret_is_quoted(scratch, text, complaint):
    (scratch / "itraced.toml").write_text(text + "\n")
    result = run(BIN / "itraced", "--check-config", "--config", scratch / "itraced.toml",
                 check=False)
    assert result.returncode == 1 and complaint in result.stderr and "MARK" not in result.stderr
