"""`python -m slicehouse`, which is the `slicehouse` command."""

import sys

from slicehouse.cli import main

sys.exit(main())
