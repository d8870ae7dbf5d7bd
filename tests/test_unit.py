"""Runs the C unit tests, which are built with the address and undefined-behaviour sanitizers."""
import pytest

from harness import BUILD, ROOT, run


@pytest.mark.parametrize("name", sorted(source.stem for source in ROOT.glob("tests/unit/*.c")))
def test_unit(name):
    result = run(BUILD / "asan/tests/unit" / name, status=None)
    assert result.returncode == 0 and "\nok 1 " in result.stdout, result.stdout + result.stderr
