"""The right moment is saved, though the rings wrap as fast as a real core's."""

import pytest

RATE = "/sys/module/pt_model/parameters/rate"
# An emulated daemon is far slower than a real one, and the trace is not: 32M hold 200 ms.
CONFIG = """memory_limit = "40%"
pt.buffer_per_cpu = "32M"
[trigger.crash]
scope = "process"
[trigger.request]
enabled = true
scope = "machine"
"""


@pytest.fixture
def busy(guest, itraced):
    """CPU 1 writes 160 MB of trace a second."""
    itraced.start(CONFIG)
    guest.run(f"""echo 160 >{RATE}
        systemd-run -q -u busy taskset -c 1 /opt/workloads/marker busy""")
    # The emulator translates code when it first runs.
    itraced.ctl("snapshot --last 1ms")
    itraced.ctl("delete latest")
    yield
    guest.run(f"systemctl stop busy; echo 0 >{RATE}")


@pytest.mark.parametrize("how", [pytest.param("library", marks=pytest.mark.essential),
                                 "grpc", "crash"])
def test_a_snapshot_holds_the_marker_that_ran_just_before_it(guest, itraced, busy, how):
    output = guest.run(f"prlimit --core=0 taskset -c 1 /opt/workloads/marker {how}", check=False)
    pid = int(output.stdout.split()[0])
    snapshot = itraced.await_listed() if how == "grpc" else itraced.await_triggered(pid)
    assert snapshot.coverage("pt", 1)["wrapped"]
    assert {branch.cpu for branch in snapshot.of(pid) if branch.symbol == "marker"} == {1}
    assert len(itraced.snapshots()) == (2 if how == "crash" else 1)
