import io
import json
import shlex
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest import mock

from ccbm.cli import main
from ccbm.cli.base import Command
from ccbm.core.progress import Display


def cc(*arguments):
    """Run the command line in this process, without the lines that depend on how long it takes."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), mock.patch.object(Display, "_write_after"):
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


def parse(line):
    """Parse a line without running it. `values` are those that differ from their defaults, in their JSON form."""
    with mock.patch.object(Command, "invoke", return_value=0) as invoke:
        result = cc(*shlex.split(line))
    assert result.status == 0, result.err
    (context,) = invoke.call_args.args
    defaults = {parameter.name: parameter.default for parameter in context.command.params}
    values = {name: value for name, value in context.params.items() if value not in (defaults[name], ())}
    values |= {name.removeprefix("ccbm."): value for name, value in context.meta.items() if name.startswith("ccbm.")}
    return SimpleNamespace(
        command=context.command_path.partition(" ")[2], values=json.loads(json.dumps(values, default=str))
    )
