"""What `cmake --install` and scripts/package deliver, used away from the checkout."""

import os
import re
import shutil
import subprocess

import pytest

import harness
from harness import BUILD, PROGRAMS, ROOT, SANITIZE, run, wait_for
from request_socket import RequestSocket


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", folder)
    return folder


def catches_a_crash(programs, start_daemon, scratch, monkeypatch):
    """The main job, with the programs of the given folder."""
    monkeypatch.setattr(harness, "BIN", programs)
    monkeypatch.chdir(scratch)
    shop = scratch / "shop"
    run("c++", "-O1", "-pthread", ROOT / "examples/shop.cc", "-o", shop)
    daemon = start_daemon(f'[trigger.crash]\nmatch = ["exe={shop}"]\nscope = "process"\n')
    keeper = wait_for(lambda: daemon.status()["keeper_pid"], "the keeper")
    assert os.readlink(f"/proc/{keeper}/exe").startswith(str(programs.parent))

    assert run("prlimit", "--core=0", shop, check=False).returncode < 0
    [snapshot] = wait_for(lambda: daemon.snapshots(f"exe={shop}"), "the snapshot")
    shop.unlink()
    assert "shop::add_to_account" in daemon.ctl("show", snapshot["id"]).stdout
    report = daemon.ctl("doctor", "--self-test", check=False, timeout=300)
    assert report.returncode == 0, report.stdout


def test_the_installed_tree_catches_a_crash(prefix, start_daemon, scratch, monkeypatch):
    catches_a_crash(prefix / "bin", start_daemon, scratch, monkeypatch)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is no git checkout")
@pytest.mark.skipif(bool(SANITIZE), reason="the clone would be built without sanitizers")
def test_a_clone_makes_a_package_that_outlives_it(start_daemon, scratch, monkeypatch):
    clone = scratch / "clone"
    run("git", "clone", "--quiet", f"file://{ROOT}", clone)
    # With the same generator, ccache has every object of the clone already.
    cache = (BUILD / "CMakeCache.txt").read_text()
    generator = re.search(r"^CMAKE_GENERATOR:\w+=(.*)", cache, re.MULTILINE)
    run("cmake", "-S", clone, "-B", clone / "build", "-G", generator[1], timeout=600)
    monkeypatch.delenv("ITRACE_BUILD_DIR", raising=False)
    package = run(clone / "scripts/package", timeout=3600).stdout.strip()
    assert os.path.dirname(package) == str(clone / "build/package")

    depends = run("dpkg-deb", "--field", package, "Depends").stdout
    for library in ["libc6 (>=", "libgrpc++", "libipt2", "libdw1", "libsdbus-c++", "libarchive"]:
        assert library in depends
    run("dpkg-deb", "--extract", package, scratch / "root")
    shutil.rmtree(clone)
    catches_a_crash(scratch / "root/usr/bin", start_daemon, scratch, monkeypatch)


def test_destdir_holds_everything_and_appears_in_nothing(tmp_path):
    run("cmake", "--install", BUILD, "--prefix", "/opt/x", env={**os.environ, "DESTDIR": tmp_path})
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert all(path.is_relative_to(tmp_path / "opt/x") for path in files)
    assert not [path for path in files if bytes(tmp_path) in path.read_bytes()]
    unit = (tmp_path / "opt/x/lib/systemd/system/itraced-keeper.service").read_text()
    assert "\nExecStart=/opt/x/libexec/itraced/itraced-keeper " in unit


def test_systemd_accepts_the_units(prefix):
    units = sorted((prefix / "lib/systemd/system").iterdir())
    assert len(units) == 5
    result = run("systemd-analyze", "verify", *units,
                 env={**os.environ, "MANPATH": str(prefix / "share/man")})
    assert "itrace" not in result.stderr


@pytest.mark.parametrize("unit, tenths", [("itraced", 40), ("itraced-keeper", 20)])
def test_the_units_are_hardened(prefix, unit, tenths):
    run("systemd-analyze", "security", "--offline=true", f"--threshold={tenths}",
        prefix / f"lib/systemd/system/{unit}.service")


def test_a_program_finds_libitrace_through_pkg_config(prefix, scratch):
    [folder] = prefix.rglob("pkgconfig")
    flags = run("pkg-config", "--cflags", "--libs", "itrace",
                env={**os.environ, "PKG_CONFIG_LIBDIR": str(folder)}).stdout.split()
    run("cc", PROGRAMS / "requester.c", "-o", scratch / "program", *flags, *SANITIZE)
    server = RequestSocket(scratch / "s")
    run(scratch / "program", "plain", "found",
        env={**server.environment, "LD_LIBRARY_PATH": str(folder.parent)})
    assert server.drain()[0].reason == b"found"


def test_a_program_finds_libitrace_through_cmake(prefix, scratch):
    (scratch / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.16)
        project(user CXX)
        find_package(itrace 0.1 REQUIRED)
        add_executable(program {PROGRAMS}/deadlines.cc)
        target_link_libraries(program itrace::itrace)""")
    run("cmake", "-S", scratch, "-B", scratch / "build", f"-DCMAKE_PREFIX_PATH={prefix}",
        f"-DCMAKE_CXX_FLAGS={' '.join(SANITIZE)}")
    run("cmake", "--build", scratch / "build")
    server = RequestSocket(scratch / "s")
    run(scratch / "build/program", env=server.environment)
    assert server.drain()[0].reason == b"late"


def commands(prefix):
    """Those that `itracectl --help` lists."""
    text = run(prefix / "bin/itracectl", "--help").stdout
    found = set(re.findall(r"^  ([a-z]+)  +[A-Z]", text, re.MULTILINE))
    assert {"show", "snapshot", "doctor"} <= found
    return found


def test_the_manual_has_every_command(prefix):
    page = run("man", "--warnings", "--local-file", prefix / "share/man/man1/itracectl.1")
    assert page.stderr == ""
    section = page.stdout.partition("\nCOMMANDS\n")[2].partition("\nARGUMENTS\n")[0]
    assert commands(prefix) <= set(re.findall(r"(?:^ {7}|, )([a-z]+)", section, re.MULTILINE))


def complete(prefix, *words):
    script = """source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _itracectl "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}" """
    return set(run("bash", "-c", script, prefix / "share/bash-completion/completions/itracectl",
                   prefix / "bin/itracectl", *words, stdin=subprocess.DEVNULL).stdout.split())


def test_bash_completes_commands_and_options(prefix):
    assert complete(prefix, "") == commands(prefix)
    assert complete(prefix, "--json", "trigger", "re") == {"remove", "resolve"}
    assert complete(prefix, "snapshot", "--a") == {"--after"}
    assert complete(prefix, "export", "latest", "--format", "c") == {"chrome", "calls", "core"}


def test_bash_completes_snapshot_ids(prefix, start_daemon):
    daemon = start_daemon()
    taken = daemon.snapshot("--last", "1ms")["id"]
    assert {"latest", taken} <= complete(prefix, "--socket", daemon.socket, "info", "")


@pytest.mark.parametrize("program, unwanted", [
    ("itraced", {"curl", "pugixml", "inih", "dw"}),
    ("itraced-keeper", {"systemd", "spdlog", "protobuf", "crypto"}),
    ("itraced-saver", {"systemd", "spdlog", "protobuf"}),
])
def test_the_privileged_programs_load_only_what_they_use(program, unwanted):
    needed = set(re.findall(r"NEEDED.*\[lib(.+?)\.so",
                            run("readelf", "-d", BUILD / "bin" / program).stdout))
    assert "c" in needed and not needed & unwanted
