"""Run benchmarks, each in a process of its own, and print their figures."""

import argparse
import ast
import dataclasses
import importlib
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.support import Bench, Figure, Unavailable

HERE = Path(__file__).parent


def descriptions() -> dict[str, str]:
    """Read without importing, since a host need not have every benchmark's libraries."""
    return {
        path.stem: (ast.get_docstring(ast.parse(path.read_text(encoding="utf-8"))) or "").partition("\n")[0]
        for path in sorted(HERE.glob("[!_]*.py"))
    }


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    gpus = ""
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        found = subprocess.run(query, capture_output=True, text=True)
        gpus = "" if found.returncode else ", ".join(found.stdout.splitlines())
    return (
        f"{cores} cores of {names[0] if names else platform.machine()}, {memory:.0f} GiB, {gpus or 'no GPU'}"
    )


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def describe(figure: Figure, judged: bool) -> str:
    lines = [f"  {figure.work}: {number(figure.value)} {figure.unit}"]
    if figure.baseline is not None and figure.ratio is not None:
        lines.append(
            f"beside {figure.beside}: {number(figure.baseline)} {figure.unit}; ratio {number(figure.ratio)}×"
        )
    if figure.met is not None:
        unit = f" {figure.unit}" if figure.ratio is None else "×"
        bounds = {"at least": figure.at_least, "at most": figure.at_most}
        target = " and ".join(f"{side} {number(n)}{unit}" for side, n in bounds.items() if n is not None)
        verdict = ("met" if figure.met else "MISSED") if judged else "not judged at the smoke size"
        lines.append(f"target {target}: {verdict}")
    return "\n      ".join(filter(None, [*lines, figure.note]))


def run_here(name: str, options: argparse.Namespace) -> None:
    host, start = hardware(), time.monotonic()
    print(f"{name}: {descriptions()[name]}\n  on {host}; load {os.getloadavg()[0]:.1f}", flush=True)
    settings = dict(setting.split("=", 1) for setting in options.set)
    with tempfile.TemporaryDirectory(prefix="avgrid-bench-") as scratch:
        folder = Path(options.keep or scratch).resolve() / name
        folder.mkdir(parents=True, exist_ok=True)
        bench = Bench(folder, options.smoke, settings)
        try:
            for figure in importlib.import_module(f"benchmarks.{name}").run(bench):
                print(describe(figure, judged=not options.smoke), flush=True)
                if options.json:
                    context = {"benchmark": name, "smoke": options.smoke, "set": settings, "hardware": host}
                    line = context | dataclasses.asdict(figure) | {"ratio": figure.ratio, "met": figure.met}
                    with open(options.json, "a", encoding="utf-8") as file:
                        file.write(json.dumps(line, default=lambda value: value.item()) + "\n")
        except Unavailable as lack:
            print(f"  NOT MEASURED: {lack}")
    print(f"  ({time.monotonic() - start:.0f} s)\n", flush=True)


def main(arguments: list[str]) -> int:
    known = descriptions()
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="benchmarks:\n" + "\n".join(f"  {name:14}{text}" for name, text in known.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all that this host can run")
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, which show only that it works")
    parser.add_argument("--set", action="append", default=[], metavar="SIZE=VALUE", help="change one size")
    parser.add_argument("--keep", metavar="FOLDER", help="keep inputs here, and use those of an earlier run")
    parser.add_argument("--json", metavar="FILE", help="append each figure as a line of JSON")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"there is no benchmark '{unknown[0]}'. Choose from {', '.join(known)}.")
    if any("=" not in setting for setting in options.set):
        parser.error("--set takes a name and a value, as in --set faces=8.")
    if len(options.names) == 1:
        run_here(options.names[0], options)
        return 0
    flags = ["--smoke"] * options.smoke + [f"--set={setting}" for setting in options.set]
    flags += [f"--{name}={path}" for name in ("keep", "json") if (path := getattr(options, name))]
    broken = [
        name
        for name in options.names or known
        if subprocess.run([sys.executable, "-m", "benchmarks", name, *flags]).returncode
    ]
    if broken:
        print(f"These broke: {', '.join(broken)}", file=sys.stderr)
    return int(bool(broken))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
