"""Measure diploid-mesh beside its comparisons, and print a Markdown table."""

import argparse
import importlib
import os
import pkgutil
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import bench, machine, report, sections


def main() -> None:
    known = [module.name for module in pkgutil.iter_modules(sections.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{', '.join(known)}; default: all")
    parser.add_argument("--quick", action="store_true", help="small sizes: shows only that it all runs")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.sections if name not in known]:
        parser.error(f"no section {unknown[0]}; choose from {', '.join(known)}")

    rows: list[report.Row] = []
    methods = [bench.METHOD]
    bench.CACHE.mkdir(parents=True, exist_ok=True)
    # Not the system's temporary folder: that may be in memory, where an fsync costs nothing.
    with tempfile.TemporaryDirectory(prefix="run-", dir=bench.CACHE) as scratch:
        _isolate()
        hardware = machine.describe(Path(scratch))
        for name in arguments.sections or known:
            started = time.monotonic()
            section = importlib.import_module(f"{sections.__name__}.{name}")
            with bench.opened(Path(tempfile.mkdtemp(dir=scratch)), quick=arguments.quick) as place:
                rows += section.measure(place)
            methods.append(f"`{name}`: {section.__doc__}")
            print(f"{name}: {time.monotonic() - started:.0f} s", file=sys.stderr)
    print(report.table(rows, judged=not arguments.quick), hardware, sep="\n\n", end="\n\n")
    for method in methods:
        print("-", *method.split())


def _isolate() -> None:
    for name in list(os.environ):
        # With PYTHONPATH, the published plugin's environment could import our package.
        if name.startswith(("MESH_", "HARNESS_", "TELEGRAM_", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE")):
            del os.environ[name]
    os.environ["MESH_MAX_WAKES_PER_HOUR"] = "0"


if __name__ == "__main__":
    main()
