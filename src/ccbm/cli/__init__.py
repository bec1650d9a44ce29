"""The command line: parse, make one call, print."""

import os
import sys
from collections.abc import Sequence

from ccbm.cli.console import Console, Result
from ccbm.cli.parser import build_parser
from ccbm.errors import CcbmError


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0, 2 for a mistake that the user can mend, or 130 when interrupted."""
    options = build_parser().parse_args(arguments)
    console = Console(as_json=getattr(options, "json", False), quiet=getattr(options, "quiet", False))
    try:
        with console:
            result: Result | None = options.command(options, console)
        if result is None:
            return 0
        console.show(result)
        sys.stdout.flush()
    except BrokenPipeError:  # As with `| head`. Python would complain again when it closes the stream.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (CcbmError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except ModuleNotFoundError as error:  # As in the slim install for serving.
        print(
            f"error: This needs {error.name}, which is not installed. In a clone, run: pip install .", file=sys.stderr
        )
        return 2
    except KeyboardInterrupt:
        print("Interrupted. Run the command again to go on from here.", file=sys.stderr)
        return 130
    return result.status
