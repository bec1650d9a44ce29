from importlib import metadata

import pytest

from ccbm import doctor
from tests.support.commands import cc, cc_json


def install(folder, name):
    (folder / f"{name.replace('-', '_')}-9.9.dist-info").mkdir()
    next(folder.glob("*-info")).joinpath("METADATA").write_text(f"Name: {name}\nVersion: 9.9\n")


def test_it_says_what_runs_where():
    found = cc_json("doctor")
    assert found["problems"] == []
    assert all(place["device"] not in ("nothing", "not installed") for place in found["places"])
    assert f"torch {metadata.version('torch')}" in [place["library"] for place in found["places"]]


@pytest.mark.parametrize("second", ["onnxruntime-directml", "faiss-gpu-cu12"])
def test_it_spots_a_double_install(tmp_path, monkeypatch, second):
    install(tmp_path, second)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(doctor, "_probe_library", lambda library: ("", None))
    result = cc("doctor")
    assert result.status == 2
    assert f"and {second} overwrite each other's files. Run: pip uninstall" in result.out


def test_a_broken_build_is_named_and_an_idle_gpu_gets_the_swap(monkeypatch):
    monkeypatch.setattr(doctor, "installed_builds", lambda library: {library: "1"})
    probes = {"torch": "print('A GPU')", "faiss": "raise ImportError('no libfaiss')", "onnxruntime": "print()"}
    monkeypatch.setattr(doctor, "_PROBES", probes)
    found = doctor.diagnose()
    assert found.places[0].device == "A GPU"
    assert "faiss cannot be imported (ImportError: no libfaiss)" in found.problems[0]
    assert found.hints[0].endswith(doctor.GPU_SWAP)
