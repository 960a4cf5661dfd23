"""Recordings from real hardware, made by others. docs/exports.md says where they come from."""

import json

import pytest

from exports import assert_nested, export, instructions, lines, real_file

BUNDLES = ["intelpt-trace/trace.json", "intelpt-trace-multi-file/multi-file-no-ld.json",
           "intelpt-multi-core-trace/trace.json"]


@pytest.mark.parametrize("name, samples", [
    ("intel_pt-4.14", 15), ("branch-4.14", 13), ("ctx_switch_namespaces-4.14", 2),
    ("i686-3.4", 703), ("lost_samples-4.4", 191), ("piped.header_features_aligned-6.12", 9),
    ("singleprocess-3.8", 13)])
def test_every_sample_is_read(name, samples):
    path = real_file(f"quipper/perf.data.{name}")
    result = export(path, "folded")
    assert sum(int(line.split()[-1]) for line in result.stdout.splitlines()) == samples
    assert result.stderr == ""
    events = json.loads(export(path, "chrome").stdout)["traceEvents"]
    assert_nested(events)
    assert any(event["name"].startswith("loss") for event in events) == name.startswith("lost")


@pytest.mark.parametrize("name", ["intel_pt-4.14", "piped.intel_pt-4.14"])
def test_a_trace_without_its_code_is_gaps(name):
    found = lines(real_file(f"quipper/perf.data.{name}"), "instructions")
    assert found and all(line.startswith("#") and "no code at" in line for line in found)


def test_a_thread():
    (found,) = instructions(real_file(BUNDLES[0])).values()
    assert len(found) == 21 and found[:3] == [0x400511, 0x400518, 0x40051f]


def test_libraries_and_a_missing_linker():
    (found,) = instructions(real_file(BUNDLES[1])).values()
    assert found.count("gap") == 1 and len(found) == 45 + 1
    calls = [line.split(maxsplit=2)[2] for line in lines(real_file(BUNDLES[1]), "calls")]
    assert calls[-4:] == ["call foo", "call bar", "return bar", "return foo"]


@pytest.mark.parametrize("name", ["trace", "trace_with_string_numbers", "trace_missing_threads"])
def test_two_cpus(name):
    threads = instructions(real_file(f"intelpt-multi-core-trace/{name}.json"))
    assert {tid: (len(found), found[-1]) for tid, found in threads.items()} == {
        3497497: (61825, 0x400bd7), 3497496: (19521, 0x400ba7)}


@pytest.mark.parametrize("name", BUNDLES)
def test_a_bundle_survives_being_exported(name, tmp_path):
    export(real_file(name), "lldb", "-o", tmp_path / "copy")
    assert instructions(tmp_path / "copy") == instructions(real_file(name))
