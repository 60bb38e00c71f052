"""Runs the benchmarks that the arguments name, or `compare` by default. Each starts its own databases."""

import importlib
import sys

BENCHMARK_NAMES = [
    "compare",
    "drain",
    "scale",
    "interfaces",
    "flow",
    "pages",
    "hosting",
    "recovery",
    "failures",
    "idle",
    "soak",
    "mysql",
]


def main():
    names = sys.argv[1:] or ["compare"]
    if unknown_names := set(names).difference(BENCHMARK_NAMES):
        sys.exit(f"unknown benchmark {min(unknown_names)!r}. Choose from: {', '.join(BENCHMARK_NAMES)}.")
    for name in names:
        module = importlib.import_module(f"benchmarks.{name}")
        print(f"\n{name}: {module.__doc__}", flush=True)
        module.main()


if __name__ == "__main__":
    main()
