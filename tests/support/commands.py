import io
import json
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace

from ccbm.cli import main


def cc(*arguments):
    """Run the command line in this process."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
    return SimpleNamespace(status=status, out=out.getvalue(), err=err.getvalue())


def cc_json(*arguments):
    result = cc(*arguments, "--json")
    assert result.status == 0, result.err
    return json.loads(result.out)


def cc_process(*arguments):
    """Run it in a new process. Returns its JSON, and the names of the modules that it imported."""
    program = "import sys; from ccbm.cli import main; s = main(); print(*sys.modules, file=sys.stderr); sys.exit(s)"
    command = [sys.executable, "-c", program, *map(str, arguments), "--json"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout), set(result.stderr.splitlines()[-1].split())
