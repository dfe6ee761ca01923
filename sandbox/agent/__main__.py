"""Entry point: `python3 FOLDER -f CONNECTION_FILE [--record-inputs]`."""

import importlib.util
import os
import sys


def main() -> None:
    """Load this folder as a package, so that neither it nor its parent is on the user's path."""
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    spec = importlib.util.spec_from_file_location(
        "cellgate_agent", os.path.join(folder, "__init__.py"), submodule_search_locations=[folder]
    )
    assert spec is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    recorder = None
    if "--record-inputs" in sys.argv:
        sys.argv.remove("--record-inputs")
        recorder = importlib.import_module("cellgate_agent.boot_inputs").Recorder()
    importlib.import_module("cellgate_agent.app").main(recorder)


if __name__ == "__main__":
    main()
