"""The hook of `preload`. Python imports this as it starts, since the service's `PYTHONPATH` leads here.

What sandtest has put in this folder decides what happens:

- `recording/`: this process notes which libraries it imports.
- `imports`: this process imports those libraries ahead of time, and waits. sandtest saves it in that state.
- `socket`: such a process is waiting. If it has our command line, it runs the program in our place.

These files import almost nothing, so that the app finds `sys.modules` as it would without them.
"""

import os
import sys

import sandtest_handover as handover
import sandtest_imports as imports
import sandtest_preload as preload


def run_next_sitecustomize() -> None:
    """Runs the `sitecustomize` that this one hides."""
    spec = imports.find_with_others(__name__, None)
    if spec is not None and spec.loader is not None:
        sys.modules[__name__] = module = imports.bootstrap.module_from_spec(spec)
        spec.loader.exec_module(module)


def main() -> None:
    sys.path.remove(imports.FOLDER)
    if os.path.exists(preload.IMPORTS):
        preload.run()
    elif handover.has_only_standard_streams():
        if os.path.exists(imports.RECORDING):
            sys.meta_path.insert(0, imports.Recorder(handover.command()))
        else:
            handover.offer()
    run_next_sitecustomize()


main()
