"""An IPython shell that leaves nothing behind."""

import contextlib
import sys
import tempfile

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config


@contextlib.contextmanager
def ipython_shell():
    main = sys.modules["__main__"]
    with tempfile.TemporaryDirectory() as folder:
        config = Config(HistoryManager={"enabled": False}, InteractiveShell={"colors": "nocolor"})
        try:
            yield InteractiveShell.instance(config=config, ipython_dir=folder)
        finally:
            InteractiveShell.clear_instance()
            sys.modules["__main__"] = main
