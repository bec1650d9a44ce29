import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ccbm.launcher import is_ours

BIN = Path(sys.executable).parent
needs_compiler = pytest.mark.skipif(not shutil.which("cc", path=os.defpath), reason="needs a C compiler")


def run(command, *folders, **options):
    environment = {**os.environ, "PATH": os.pathsep.join(map(str, folders))}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60, **options)


def script(folder, text):
    folder.mkdir()
    (folder / "cc").write_text(text)
    (folder / "cc").chmod(0o755)
    return folder


@pytest.mark.parametrize(
    "line",
    [
        "",
        "--help",
        "cbm train-task 3",
        "--project shop status",
        "--json version",
        "conceps build",
        "--show-completion",
        "--install-completion",
    ],
)
def test_our_calls(line):
    assert is_ours(line.split())


@pytest.mark.parametrize(
    "line",
    [
        "--version",
        "-v",
        "-E -",
        "run.c",
        "demo.o -o demo",
        "-o run run.c",
        "@flags",
        "--help=warnings",
        "--completion=-W",
    ],
)
def test_the_compiler_s_calls(line):
    assert not is_ours(line.split())


@needs_compiler
def test_make_builds_c_with_our_cc_first_on_path(tmp_path):
    (tmp_path / "demo.c").write_text("int main(void) { return 7; }")
    assert run(["cc", "version"], BIN, os.defpath).stdout.startswith("ccbm")
    assert run(["make", "CC=cc", "demo"], BIN, os.defpath, cwd=tmp_path).returncode == 0
    assert subprocess.run([tmp_path / "demo"]).returncode == 7
    assert run(["cc", "--version"], BIN, os.defpath).stdout == run(["cc", "--version"], os.defpath).stdout


def test_arguments_input_and_status_pass_through(tmp_path):
    compiler = script(tmp_path / "real", '#!/bin/sh\nread line; echo "$line|$1|$2"; exit 3')
    result = run(["cc", "-E", "two words"], BIN, compiler, input="code\n")
    assert (result.stdout, result.returncode) == ("code|-E|two words\n", 3)


def test_a_leftover_request_for_completions_does_not_swallow_a_compile(tmp_path, monkeypatch):
    monkeypatch.setenv("_CC_COMPLETE", "complete_bash")
    compiler = script(tmp_path / "real", "#!/bin/sh\necho compiled")
    assert run(["cc", "a.c"], BIN, compiler).stdout == "compiled\n"


@pytest.mark.parametrize("handover", ['exec {}/cc -O2 "$@"', '{}/cc "$@"; exit $?'])
def test_two_environments_and_a_shim_do_not_hand_the_call_round_for_ever(tmp_path, handover):
    second = script(tmp_path / "second", (BIN / "cc").read_text())
    shim = script(tmp_path / "shim", f"#!/bin/sh\n{handover.format(BIN)}")
    compiler = script(tmp_path / "real", "#!/bin/sh\necho compiled")
    assert run(["cc", "a.c"], BIN, second, shim, compiler).stdout == "compiled\n"
    result = run(["cc", "a.c"], BIN, second, shim)
    assert result.returncode == 127
    assert "no C compiler" in result.stderr


def test_the_way_to_the_compiler_imports_nothing_else():
    program = "import sys; before = set(sys.modules); import ccbm.launcher; print(*sorted(set(sys.modules) - before))"
    assert run([sys.executable, "-c", program]).stdout.split() == ["ccbm", "ccbm.launcher"]
