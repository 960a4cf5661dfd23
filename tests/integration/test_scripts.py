"""The scripts that CI believes: none may report a problem as a pass."""

import os
import shutil

import pytest

from harness import ROOT, run


def project(folder):
    """A checkout with one source, which includes a header through another."""
    (folder / "build").mkdir(parents=True)
    (folder / "lib").mkdir()
    shutil.copy(ROOT / ".clang-tidy", folder)
    (folder / "build/compile_commands.json").write_text("[]")
    (folder / "lib/main.cc").write_text('#include "lib/outer.h"\n')
    (folder / "lib/outer.h").write_text('#include "inner.h"\n')
    (folder / "lib/inner.h").write_text("inline int* nothing() { return nullptr; }\n")
    return folder


needs_tidy = pytest.mark.skipif(not (shutil.which("clang-tidy-22") or shutil.which("clang-tidy")),
                                reason="needs `scripts/install-deps lint`")


def tidy(folder):
    return run(ROOT / "scripts/tidy.py", "--build", "build", "--cache", folder.parent / "cache",
               "lib/main.cc", cwd=folder, check=False)


@needs_tidy
def test_the_files_of_a_folder_are_checked_together(scratch):
    folder = project(scratch / "first")
    (folder / "lib/other.cc").write_text("int* none() { return nullptr; }\n")
    (folder / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.25)
        project(small CXX)
        include_directories(.)
        add_library(small lib/main.cc lib/other.cc)""")
    run("cmake", "-B", "build", "-DCMAKE_UNITY_BUILD=ON", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
        cwd=folder)
    assert "1 clean" in tidy(folder).stderr
    (folder / "lib/other.cc").write_text("int* none() { return 0; }\n")
    result = tidy(folder)
    assert result.returncode == 1 and "lib/other.cc:1:" in result.stdout


@needs_tidy
def test_a_clean_result_is_shared_by_checkouts_until_a_header_changes(scratch):
    assert "1 clean" in tidy(project(scratch / "first")).stderr
    second = project(scratch / "second")
    assert "1 unchanged" in tidy(second).stderr
    (second / "lib/inner.h").write_text("inline int* nothing() { return 0; }\n")
    for _ in range(2):
        result = tidy(second)
        assert result.returncode == 1 and "modernize-use-nullptr" in result.stdout


def count(scratch, cases, status, ci):
    (scratch / "report.xml").write_text(f"<testsuite>{cases}</testsuite>")
    return run(ROOT / "scripts/count_tests.py", f"{scratch}/report.xml:{status}", check=False,
               env={**os.environ, "CI": ci})


@pytest.mark.parametrize("cases, status, line", [
    ("<testcase/><testcase><skipped/></testcase>", 0, "1 passed, 0 failed, 1 skipped"),
    ("<testcase><failure/></testcase><testcase><error/></testcase>", 1,
     "0 passed, 2 failed, 0 skipped"),
    ("<testcase/>", 139, "1 passed, 1 failed, 0 skipped"),
    ("", 0, "0 passed, 1 failed, 0 skipped"),
])
def test_a_runner_that_dies_or_runs_nothing_counts_as_a_failure(scratch, cases, status, line):
    result = count(scratch, cases, status, ci="")
    assert result.stdout.splitlines()[-1] == line
    assert result.returncode == (0 if ", 0 failed" in line else 1)


@pytest.mark.parametrize("skip, fails", [
    ('<skipped message="recording every CPU needs root"/>', True),
    ("<skipped/><system-out>chown needs root</system-out>", True),
    ('<skipped message="this machine has Intel PT"/>', False),
    ("<skipped/><system-out>not in ITRACE_REAL_TRACES</system-out>", False),
])
def test_in_ci_a_skip_needs_an_excuse(scratch, skip, fails):
    assert count(scratch, f"<testcase>{skip}</testcase>", 0, ci="true").returncode == fails


@pytest.mark.parametrize("declared, include, problem", [
    ("lib/a lib/b\nlib/b", '"lib/b/b.h"', ""),
    ("lib/a\nlib/b", '"lib/b/b.h"', "lib/a/a.cc:1: lib/a/CMakeLists.txt does not declare lib/b"),
    ("lib/a\nlib/b", "<lib/b/b.h>", "does not declare lib/b"),
    ("lib/a\nlib/b", '"../b/b.h"', "does not declare lib/b"),
    ("lib/a lib/c\nlib/c lib/b\nlib/b", '"lib/b/b.h"', "does not declare lib/b"),
    ("lib/b", "<string>", "lib/a has no CMakeLists.txt"),
    ("lib/a lib/b\nlib/b lib/a", '"lib/b/b.h"', "use each other"),
])
def test_an_include_must_be_declared(scratch, declared, include, problem):
    for name, text in ("a/a.cc", f"#include {include}\n"), ("b/b.h", ""):
        (scratch / "lib" / name).parent.mkdir(parents=True)
        (scratch / "lib" / name).write_text(text)
    (scratch / "folders.txt").write_text(declared)
    result = run(ROOT / "scripts/check_includes.py", "folders.txt", "lib/a/a.cc", cwd=scratch,
                 check=False)
    assert problem in result.stdout and result.returncode == bool(problem)
