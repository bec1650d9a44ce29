"""The `cc` entry point. `cc` is also the C compiler's name, so every call that is not ours goes on to it.

A build makes thousands of these calls, so nothing but `os` and `sys` is imported on the way.
"""

# ruff: noqa: PTH113, PTH118 - importing pathlib would slow every compile
import os
import sys

COMMANDS = (
    "init",
    "tasks",
    "concepts",
    "cache",
    "cbm",
    "controller",
    "bench",
    "predict",
    "report",
    "serve",
    "classes",
    "labels",
    "review",
    "purge",
    "forget",
    "doctor",
    "run",
    "demo",
    "status",
    "version",
)
_FLAGS = ("--project", "--json", "--quiet", "--install-completion", "--show-completion")
_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".h", ".i", ".m", ".s", ".S", ".o", ".a", ".so")


def is_ours(arguments: list[str]) -> bool:
    """Tell whether the arguments are meant for ccbm. `--version` is not: build tools probe compilers with it.

    A shell asks for completions by a call without arguments, so no environment variable can divert a compile.
    """
    if not arguments or arguments in (["-h"], ["--help"]):
        return True
    first = arguments[0]
    if first in COMMANDS or first.partition("=")[0] in _FLAGS:
        return True
    # A bare word that names no file is a mistyped command; a compiler could only fail on it.
    is_word = first.replace("-", "").isalpha() and not first.startswith("-")
    return is_word and not os.path.isfile(first) and not any(a.endswith(_SOURCE_SUFFIXES) for a in arguments)


def _is_launcher(path: str) -> bool:
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            return b"ccbm.launcher" in file.read(4096)
    except OSError:
        return False


def find_compiler(arguments: list[str]) -> str | None:
    """Find the first `cc` on PATH that is no copy of this launcher and was not tried before.

    Wrappers such as ccache and pyenv's shims look `cc` up again and so come back here, in the same
    process or with the same arguments. The environment lists what that call has been handed to.
    """
    checksum = int.from_bytes(os.fsencode("\0".join(arguments))) % (2**61 - 1)
    call = [f"process {os.getpid()}", f"arguments {checksum}"]
    earlier = os.environ.get("CCBM_CC_TRIED", "").split(os.pathsep)
    tried = earlier[2:] if set(call) & set(earlier[:2]) else []
    for folder in os.environ.get("PATH", os.defpath).split(os.pathsep):
        path = os.path.join(folder, "cc")
        if path not in tried and os.path.isfile(path) and os.access(path, os.X_OK) and not _is_launcher(path):
            os.environ["CCBM_CC_TRIED"] = os.pathsep.join([*call, *tried, path])
            return path
    return None


def main() -> int:
    arguments = sys.argv[1:]
    if not is_ours(arguments):
        compiler = find_compiler(arguments)
        if compiler:
            _restore_signals()
            # The full path as argv[0]: given a bare `cc`, gcc looks for its own files beside this script.
            os.execv(compiler, [compiler, *arguments])
        if arguments != ["--version"]:
            sys.stderr.write("cc: not a ccbm command, and there is no C compiler on PATH. Run: cc --help\n")
            return 127
    from ccbm.cli import main as run

    return run(arguments)


def _restore_signals() -> None:
    """Restore the signals that Python ignores, because an ignored signal stays ignored across exec."""
    import _signal  # type: ignore[import-not-found]  # `signal` itself would import enum

    for name in ("SIGPIPE", "SIGXFSZ"):
        if hasattr(_signal, name):
            _signal.signal(getattr(_signal, name), _signal.SIG_DFL)
