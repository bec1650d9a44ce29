"""`python -m ccbm`."""

from ccbm.cli import main

raise SystemExit(main())
