"""The decoder against libipt, and recovered values against those that single steps show."""

import json

import pytest

import forge
from exports import real_file
from harness import BUILD, SANITIZE, compile_program, run

JUDGES = BUILD / "tests" / "bin"


def assert_same_as_libipt(source, mutations):
    result = run(JUDGES / "judge-decoder", "compare", source, mutations)
    found = json.loads(result.stdout)
    assert found["differences"] == 0, result.stderr
    assert found["instructions"] > mutations and found["errors"] > mutations / 10


@pytest.mark.parametrize("name", ["intelpt-trace/trace.json",
                                  "intelpt-multi-core-trace/trace.json"])
def test_real_traces_and_their_mutations(name):
    assert_same_as_libipt(real_file(name), 2000)


def test_packets_that_the_model_never_writes(tmp_path):
    program = forge.Program(tmp_path)
    long_tnt = b"\x02\xa3" + int("1" + "1111" * 10, 2).to_bytes(6, "little")
    begin, abort, pip = b"\x99\x21", b"\x99\x22", b"\x02\x43" + bytes(6)
    packets = (forge.psb(100, program.again) + long_tnt + b"\x1f\x02" + forge.taken("1")
               + begin + forge.fup(program.no_syscall) + forge.taken("1")
               + abort + forge.fup(program.after_inner) + forge.tip(program.dispatch)
               # The call's packet is deferred until after the branches that follow it.
               + forge.taken("111") + forge.tip(program.outer) + forge.DISABLE
               + pip + forge.enable(program.again) + program.laps(3))
    path = forge.bundle(tmp_path / "bundle", program, packets)
    whole = json.loads(run(JUDGES / "judge-decoder", "compare", path, 0).stdout)
    assert whole == {"instructions": 89, "errors": 0, "earlier": 0, "differences": 0}
    assert_same_as_libipt(path, 3000)


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("mode, rounds, share", [("ledger", 20, 0.6), ("library", 4, 0.6),
                                                 ("detours", 6, 0.6), ("smash", 2, 0.1)])
def test_no_recovered_value_is_wrong(tmp_path, level, mode, rounds, share):
    program = compile_program("bookkeeper.cc", tmp_path / "bookkeeper", level,
                              *["-fno-omit-frame-pointer"] * (level == "-O0"))
    result = run(JUDGES / "judge-values", program, mode, rounds, timeout=600)
    found = json.loads(result.stdout)
    assert found["wrong"] == 0, result.stderr
    assert found["checked"] == found["steps"] > 3000 and found["bytes"] > found["steps"]
    assert found["registers_1000"] > share
    assert mode != "ledger" or found["stack_pointers"] == found["steps"]


@pytest.mark.skipif("-fsanitize=thread" in SANITIZE, reason="this sanitizer is too slow for it")
def test_values_are_carried_from_one_stretch_to_the_next(tmp_path):
    program = compile_program("bookkeeper.cc", tmp_path / "bookkeeper", "-O0",
                              "-fno-omit-frame-pointer")
    found = json.loads(run(JUDGES / "judge-values", program, "ledger", 160, timeout=600).stdout)
    assert found["wrong"] == 0 and found["stack_pointers"] == found["steps"] > 400_000
