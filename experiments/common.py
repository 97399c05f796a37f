"""What the experiment scripts have in common."""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from scipy import stats


def parser(description):
    made = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    made.add_argument("--out", type=Path, default=Path("runs"), help="for figures, and results to go on from")
    return made


def once(folder, name, run):
    """The dict that `run()` gives, with its times. It is kept in a file, so a stopped script goes on where it was."""
    path = folder / f"{name}.json"
    if not path.exists():
        wall, cpu = time.perf_counter(), time.process_time()
        result = run() | {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result))
    return json.loads(path.read_text())


def column(runs, name):
    return np.array([run[name] for run in runs], float)


def spread(values, digits=1):
    """Percent: the mean and the standard deviation."""
    if len(values) == 1:
        return f"{100 * values[0]:.{digits}f}"
    return f"{100 * np.mean(values):.{digits}f} ± {100 * np.std(values, ddof=1):.{digits}f}"


def paired(values, controls, digits=1):
    """Points: the mean difference between runs with the same seed, and its 95% confidence interval."""
    differences = 100 * (np.asarray(values) - np.asarray(controls))
    if len(differences) == 1:
        return f"{differences[0]:+.{digits}f}"
    mean, half = differences.mean(), stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences)
    return f"{mean:+.{digits}f} ({mean - half:+.{digits}f} to {mean + half:+.{digits}f})"


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)
