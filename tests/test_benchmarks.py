"""The scripts under `benchmarks/` use internal modules, so a move could break them unseen."""

import runpy
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "benchmarks"
MODULES = ("measuring", "recoveries")


@pytest.mark.parametrize("script", [path.name for path in sorted(FOLDER.glob("*.py")) if path.stem not in MODULES])
def test_each_script_starts(script, monkeypatch, capsys, caplog):
    caplog.set_level("NOTSET", "ccbm")  # So that the level which the scripts set is put back.
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr("sys.argv", [script, "--help"])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(str(FOLDER / script), run_name="__main__")
    assert "usage:" in capsys.readouterr().out
