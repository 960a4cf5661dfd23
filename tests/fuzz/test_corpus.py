"""Every fuzz target builds, and gets through its corpus under ASan and UBSan."""

import re
import subprocess
from pathlib import Path

import pytest

FUZZ = Path(__file__).parent


@pytest.mark.parametrize("target", sorted(source.stem for source in FUZZ.glob("*.cc")))
def test_the_corpus_is_replayed(target):
    result = subprocess.run([FUZZ / "run", "0", target], capture_output=True, text=True)
    assert result.returncode == 0, (result.stdout + result.stderr)[-6000:]
    assert int(re.search(r"seed corpus: files: (\d+)", result.stderr)[1]) >= 2
