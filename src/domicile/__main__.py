"""`python -m domicile` is the `domicile` command."""

import sys

from domicile.cli import main

sys.exit(main())
