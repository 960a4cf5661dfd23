import os
import re
import subprocess

import pytest

from vm import image, machine, service

SHARES = 6


def pytest_configure(config):
    config.addinivalue_line("markers", "essential: runs in the quick guest suite too")


def commit_number():
    head = subprocess.run(["git", "rev-parse", "HEAD"], cwd=image.GUEST_DIR, capture_output=True)
    return int(head.stdout, 16) if head.returncode == 0 else 0


def pytest_collection_modifyitems(config, items):
    """The quick suite has the essential tests, and a share of the rest that the commit chooses."""
    if not os.environ.get("ITRACE_GUEST_QUICK"):
        return
    rest = [item for item in items
            if image.GUEST_DIR in item.path.parents and not item.get_closest_marker("essential")]
    left_out = [item for index, item in enumerate(rest, commit_number()) if index % SHARES]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(scope="session")
def booted_guest(tmp_path_factory):
    if missing := image.missing_tools():
        pytest.skip(f"the guest needs {', '.join(missing)}")
    with machine.booted(tmp_path_factory.mktemp("guest")) as guest:
        yield guest


@pytest.fixture
def guest(booted_guest):
    """The one guest of the session. A test leaves it as it found it, and its kernel unharmed."""
    seen = booted_guest.console.stat().st_size
    yield booted_guest
    console = booted_guest.console.read_bytes()[seen:].decode(errors="replace")
    assert not re.search("WARNING: CPU|BUG:|Oops", console), console


@pytest.fixture(scope="session")
def package():
    return service.build_package()


@pytest.fixture(scope="session")
def installed(package, booted_guest):
    booted_guest.install(package)
    booted_guest.write(service.BASE_CONFIG, service.BASE_SETTINGS)


@pytest.fixture
def itraced(installed, guest):
    """The installed service, stopped and with no snapshots. It must not crash during the test."""
    under_test = service.Service(guest)
    yield under_test
    log = under_test.reset()
    print(log)
    assert not re.search(r"Main process exited, code=(exited|dumped|.*/(SEGV|ABRT|BUS))", log)


@pytest.fixture
def fib(guest):
    """fib(n) runs that traced program to its end, after `prefix`, and gives its pid."""
    def run(n, prefix=""):
        return int(guest.run(f"{prefix} /opt/workloads/fib {n}").stdout.split()[0])
    return run


@pytest.fixture
def overflow_after(guest):
    """overflow_after(n) has the trace overflow once, after n instructions, which must then run."""
    knob = "/sys/module/pt_model/parameters/overflow_after"
    yield lambda instructions: guest.run(f"echo {instructions} >{knob}")
    assert guest.run(f"cat {knob}; echo 0 >{knob}").stdout == "0\n", "the overflow never came"


@pytest.fixture
def broadwell(guest):
    """A CPU with no timing packets, whose ring is one ToPA entry."""
    guest.run("rmmod pt_model; insmod /opt/pt_model.ko timing=0")
    yield
    guest.wait_until("rmmod pt_model")
    guest.run("insmod /opt/pt_model.ko")
