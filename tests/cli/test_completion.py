import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import cc


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("co", ["concepts", "controller"]),
        ("cbm tr", ["train-task", "train"]),
        ("--project shop cbm --json ex", ["export"]),
        ("--project = shop sta", ["status"]),
        ("cbm audit --qui", ["--quick", "--quiet"]),
        ("cbm export --precision fp", ["fp32", "fp16"]),
        ("cbm train --strategy anc", ["anchored"]),
        ("controller train --strategy ew", ["ewc"]),
        ("bench photos --strategies lg-cbm anc", ["anchored"]),
        ("bench photos --seeds 1 2 --jo", ["--jobs"]),
        # With nothing on offer, the shell completes file names.
        ("predict mo", []),
        ("--project s", []),
        ("-O2 ru", []),
        ("main.c -o ru", []),
    ],
)
def test_what_is_offered(typed, offered, monkeypatch):
    monkeypatch.setenv("_CC_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"cc {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
    result = cc()
    assert (result.status, result.out.split(), result.err) == (0, offered, "")


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize(
    ("program", "setup"),
    [
        ("cc", 'eval "$(cc --show-completion)"'),
        ("ccbm", "ccbm --install-completion > /dev/null; source ~/.bashrc"),
    ],
)
def test_bash_completes(program, setup, tmp_path):
    script = f"""
        {setup}
        function=$(complete -p {program} | sed 's/.*-F \\([^ ]*\\).*/\\1/')
        COMP_WORDS=({program} cbm sa) COMP_CWORD=2
        $function {program}
        echo "${{COMPREPLY[@]}}"
    """
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "HOME": str(tmp_path)}
    done = subprocess.run(["bash", "--norc", "-c", script], env=environment, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("sankey\n", "")
