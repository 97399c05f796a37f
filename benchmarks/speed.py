"""A CapsNet training step (forward, backward, Adam; with decoder; float32) and inference, against PyTorch.

    python benchmarks/speed.py [--device cuda] [--rounds 7] [--no-compile]

Each contender has its own process, with the same environment and threads, and they take turns. With `--device cuda`
the backend tests run first. Without PyTorch, or without its CUDA build, only minicaps is timed.
"""

import argparse
import importlib.util
import multiprocessing
import resource
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
from common import print_table

import minicaps as mc
from minicaps.backend import device_module
from minicaps.checking.copies import intercept

TASKS = {}  # of this process


def wait(device):
    if device == "cuda":
        device_module(device).cuda.Device().synchronize()


def seconds(task):
    start = time.perf_counter()
    task()
    return time.perf_counter() - start


def random_batch(size):
    rng = np.random.default_rng(0)
    return rng.random((size, 28, 28, 1), np.float32), rng.integers(10, size=size)


def our_tasks(x, labels, device):
    model, optimizer = mc.CapsNet().to(device), mc.Adam()

    def step():
        optimizer.step(model.params, model.loss_and_grads(x, labels)[1])
        wait(device)

    return {"step": step, "inference": lambda: model.predict(x)}


def prepare(batch, device, peer):
    if peer is None:
        TASKS.update(our_tasks(*random_batch(batch), device))
    else:
        import torch_peer

        TASKS.update(torch_peer.tasks(*random_batch(batch), device, **peer))


def timed(name, repeats):
    """The best of a turn. Its first calls are slower for every contender, while memory comes back from idling."""
    return min(seconds(TASKS[name]) for _ in range(repeats))


def peak_megabytes(device):
    if device == "cpu":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    if torch := sys.modules.get("torch"):
        return torch.cuda.max_memory_reserved() / 2**20
    return device_module(device).get_default_memory_pool().total_bytes() / 2**20


def race(contenders, device, rounds, names=("step", "inference")):
    """For each contender (batch, peer settings): its median times, and its peak memory after the first task."""
    context, results = multiprocessing.get_context("spawn"), defaultdict(dict)
    workers = {title: ProcessPoolExecutor(1, context) for title in contenders}
    for title, (batch, peer) in contenders.items():
        workers[title].submit(prepare, batch, device, peer).result()
    for name in names:
        times = defaultdict(list)
        for turn in range(1 + rounds):  # the first turn compiles and warms up
            for title, worker in workers.items():
                time.sleep(0.2)  # the last worker's threads spin for a moment before they rest
                times[title].append(worker.submit(timed, name, 4 if device == "cpu" or not turn else 20).result())
        for title, worker in workers.items():
            results[title][name] = median(times[title][1:])
            results[title].setdefault("memory", worker.submit(peak_megabytes, device).result())
    for worker in workers.values():
        worker.shutdown()
    return results


def peers(device, compiled):
    if importlib.util.find_spec("torch") is None:
        return {}
    has_cuda = "import sys, torch; sys.exit(not torch.cuda.is_available())"
    if device == "cuda" and subprocess.run([sys.executable, "-c", has_cuda]).returncode:
        return {}
    return {
        f"PyTorch {mode}, {form} votes": (128, {"votes": form == "with", "compiled": mode == "compiled"})
        for mode in ("eager", "compiled")[:1 + compiled] for form in ("with", "without")
    }


def against_pytorch(device, rounds, compiled):
    results = race({"minicaps": (128, None), **peers(device, compiled)}, device, rounds)
    ours = results["minicaps"]
    print_table(["batch 128", "step, ms", "× ours", "inference, ms", "× ours", "peak MB"], [
        [title, *(f for n in ("step", "inference") for f in (f"{1000 * r[n]:.0f}", f"{r[n] / ours[n]:.2f}")),
         f"{r['memory']:.0f}"]
        for title, r in results.items()
    ])
    print(f"469 of our steps, an epoch of MNIST: {469 * ours['step']:.1f} s\n")


def batch_sizes(device):
    contenders = {batch: (batch, None) for batch in (128, 1280)}
    steps, predictions = race(contenders, device, 2, ["step"]), race(contenders, device, 1, ["inference"])
    print_table(["batch", "step, ms", "peak MB", "`predict`, ms", "peak MB"], [
        [b, *map(round, (1000 * steps[b]["step"], steps[b]["memory"])),
         *map(round, (1000 * predictions[b]["inference"], predictions[b]["memory"]))]
        for b in contenders
    ])


def by_layer(device, rounds):
    model, optimizer, (x, labels), times = mc.CapsNet().to(device), mc.Adam(), random_batch(128), defaultdict(list)

    def clock(which):
        def hook(path, layer, original, *arguments):
            start, result = time.perf_counter(), original(*arguments)
            wait(device)
            times[path, which].append(time.perf_counter() - start)
            return result

        return hook

    layers = [(name, model[name]) for name in ("conv", "activation", "primary", "routing", "decoder")]
    with (
        intercept(layers, "forward", clock(0)), intercept(layers[1:], "backward", clock(1)),
        intercept(layers[:1], "param_grads", clock(1)),  # the first layer needs no dx
    ):
        for _ in range(1 + rounds):
            clock(1)("Adam", None, optimizer.step, model.params, model.loss_and_grads(x, labels)[1])
    print_table(["layer", "forward, ms", "backward, ms"], [
        [name, *(f"{1000 * median(times[name, w][1:]):.1f}" if times[name, w] else "" for w in (0, 1))]
        for name in (*dict(layers), "Adam")
    ])


def product_rate(device):
    A = mc.to_device(np.ones((2048, 2048), np.float32), device)
    best = min(seconds(lambda: (A @ A, wait(device))) for _ in range(6))
    print(f"float32 matrix product: {2 * len(A) ** 3 / best / 1e9:.0f} GFLOP/s\n")


def main():
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options.add_argument("--rounds", type=int, default=7)
    options.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which takes minutes")
    args = options.parse_args()
    try:
        device_module(args.device)
    except mc.DeviceError as error:
        sys.exit(f"error: {error}")
    tests = [sys.executable, "-m", "pytest", "-q", "-k", "cupy"]
    status = subprocess.run(tests, cwd=Path(__file__).parents[1]).returncode if args.device == "cuda" else 0
    against_pytorch(args.device, args.rounds, not args.no_compile)
    batch_sizes(args.device)
    by_layer(args.device, args.rounds)  # last: a worker's peak memory starts from that of this process
    product_rate(args.device)
    sys.exit(status)


if __name__ == "__main__":
    main()
