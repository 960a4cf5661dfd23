import os
import shutil
import tempfile
from pathlib import Path

import pytest

from cgroups import in_new_cgroup
from harness import Daemon


@pytest.fixture
def scratch():
    """A folder that other users can enter, with a path short enough for unix sockets."""
    folder = Path(tempfile.mkdtemp(prefix="itrace-"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def own_cgroup():
    with in_new_cgroup():
        yield


@pytest.fixture
def start_daemon(scratch):
    """start_daemon(config) gives a running daemon, which is stopped when the test ends."""
    if os.geteuid() != 0:
        pytest.skip("recording every CPU needs root")
    daemons = []

    def start(config="", prefix=()):
        daemons.append(Daemon(scratch / f"daemon{len(daemons)}", config, prefix))
        return daemons[-1].start()

    yield start
    failures = []
    for daemon in daemons:
        print(daemon.log())
        try:
            daemon.stop()
        except AssertionError as failure:
            failures.append(failure)
    assert not failures


@pytest.fixture(scope="module")
def daemon(request):
    """One daemon for all tests of a module, with that module's CONFIG."""
    if os.geteuid() != 0:
        pytest.skip("recording every CPU needs root")
    with tempfile.TemporaryDirectory(prefix="itrace-") as folder:
        os.chmod(folder, 0o755)
        started = Daemon(folder, request.module.CONFIG)
        try:
            yield started.start()
        finally:
            started.stop()
