"""A training step (forward, backward, Adam; float32) and inference, against PyTorch.

    python benchmarks/speed.py [NETWORK ...] [--parts peers batches together generate large]
                               [--against CHECKOUT] [--device cuda]

Each contender has its own process, with the same environment, and they take turns. A turn's time is the median of its
calls. With `--device cuda` the backend tests run first. Without PyTorch, or its CUDA build, only minicaps is timed.
`--against` times another checkout of minicaps beside this one, in place of the parts.
"""

import argparse
import importlib.metadata
import importlib.util
import multiprocessing
import os
import platform
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from timeit import repeat, timeit
from unittest.mock import patch

import numpy as np

import minicaps as mc
from minicaps import recipes
from minicaps.backend import device_module

ROOT = Path(__file__).resolve().parents[1]
TASKS = {}  # of this process


def small_cnn():
    maps = [
        layer for a, b in ((1, 32), (32, 64))
        for layer in (mc.Conv2D(a, b, 3, padding=1, seed=a), mc.ReLU(), mc.MaxPool2D(2))
    ]
    dense = mc.Flatten(), mc.Dense(3136, 128, seed=2), mc.ReLU(), mc.Dense(128, 10, seed=3)
    return mc.Model(mc.Sequential(*maps, *dense), mc.CrossEntropy())


NETWORKS = {  # how to make it, the batch's shape, and the classes
    "capsnet": (mc.CapsNet, (128, 28, 28, 1), 10),
    "cnn": (small_cnn, (128, 28, 28, 1), 10),
    "resnet18": (lambda: mc.TwoDirectionalCNN("resnet18", 102, head="average"), (16, 224, 224, 3), 102),
    "transformer": (lambda: mc.Transformer(65, 64, 128, 4, 4), (32, 64), 65),
}


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)


def wait(device):
    if device == "cuda":
        device_module(device).cuda.Device().synchronize()


def prepare(network, device, peer=None, times=1):
    (make, (batch, *shape), classes), rng = NETWORKS[network], np.random.default_rng(0)
    if network == "transformer":
        x, labels = rng.integers(classes, size=(2, times * batch, *shape))
    else:
        x, labels = rng.random((times * batch, *shape), np.float32), rng.integers(classes, size=times * batch)
    if peer is not None:
        import torch_peer

        return TASKS.update(torch_peer.tasks(network, x, labels, device, **peer))
    accelerated = getattr(mc, "accelerated", lambda plain: plain)  # a checkout given with --against may lack it
    model, optimizer = accelerated(make().to(device)), accelerated(mc.Adam())

    def step():
        optimizer.step(model.params, model.loss_and_grads(x, labels)[1])
        wait(device)

    return TASKS.update(step=step, inference=lambda: model.predict_scores(x))


def turn(name, seconds=2):
    """The first call is left out: it is slower for every contender, while memory comes back from idling."""
    TASKS[name]()
    marks = [time.perf_counter()]
    while len(marks) < 3 or marks[-1] - marks[0] < seconds:
        TASKS[name]()
        marks.append(time.perf_counter())
    return median(np.diff(marks))


def peak_megabytes(device):
    if device == "cpu":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    if torch := sys.modules.get("torch"):
        return torch.cuda.max_memory_reserved() / 2**20
    return device_module(device).get_default_memory_pool().total_bytes() / 2**20


@contextmanager
def contenders(network, device, settings):
    with ExitStack() as stack:
        workers = [stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))) for _ in settings]
        for worker, own in zip(workers, settings, strict=True):
            with patch.object(sys, "path", [own.pop("checkout", str(ROOT)), *sys.path]):  # the worker starts with it
                worker.submit(prepare, network, device, **own).result()
        yield workers


def race(groups, name, rounds, seconds=2):
    """Seconds, as (rounds, groups). The workers of a group run at once, and its slowest counts."""
    def one(group):
        time.sleep(0.2)  # the last worker's threads may spin for a moment before they rest
        return max(call.result() for call in [worker.submit(turn, name, seconds) for worker in group])

    return np.array([[one(group) for group in groups] for _ in range(rounds)])


def ratio(times, others):
    ratios = times / others
    return f"{median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})"


def peers_of(network, device, compiled):
    has_cuda = [sys.executable, "-c", "import sys, torch; sys.exit(not torch.cuda.is_available())"]
    if not importlib.util.find_spec("torch") or (device == "cuda" and subprocess.run(has_cuda).returncode):
        return {}
    if network != "capsnet":
        return {"eager": {}} | ({"compiled": {"compiled": True}} if compiled else {})
    mode = "compiled" if compiled else "eager"
    return {f"{mode}, {form} votes": {"votes": form == "with", "compiled": compiled} for form in ("with", "without")}


def peers(network, args):
    titles = peers_of(network, args.device, not args.no_compile)
    with contenders(network, args.device, [{}, *({"peer": peer} for peer in titles.values())]) as workers:
        steps = race([[worker] for worker in workers], "step", args.rounds)
        peaks = [worker.submit(peak_megabytes, args.device).result() for worker in workers]
        inferences = race([[worker] for worker in workers], "inference", args.rounds)
    for k, title in enumerate(["minicaps", *(f"PyTorch {title}" for title in titles)]):
        figures = [(f"{1000 * median(t[:, k]):.0f}", ratio(t[:, k], t[:, 0]) if k else "") for t in (steps, inferences)]
        yield network, title, *figures[0], *figures[1], f"{peaks[k]:.0f}"


def batches(network, args):
    with contenders(network, args.device, [{}, {"times": 10}]) as workers:
        times = race([[worker] for worker in workers], "step", args.rounds)
        peaks = [worker.submit(peak_megabytes, args.device).result() for worker in workers]
    yield network, ratio(times[:, 1], times[:, 0]), f"{peaks[0]:.0f} → {peaks[1]:.0f}"


def together(network, args):
    with contenders(network, args.device, [{}, {}]) as workers:
        times = race([workers[:1], workers], "step", args.rounds, seconds=6)
    yield network, ratio(times[:, 1], times[:, 0])


def against(network, args):
    with contenders(network, args.device, [{}, {"checkout": str(args.against.resolve())}]) as workers:
        steps, inferences = (race([[each] for each in workers], name, args.rounds) for name in ("step", "inference"))
        peaks = [worker.submit(peak_megabytes, args.device).result() for worker in workers]
    figures = [f for t in (steps, inferences) for f in (f"{1000 * median(t[:, 0]):.0f}", ratio(t[:, 1], t[:, 0]))]
    yield network, *figures, f"{peaks[0]:.0f}, {peaks[1]:.0f}"


def generate(network, args):
    def seconds(count):
        return timeit(lambda: model.generate([0], count, seed=0), number=1)

    if network == "transformer":
        model = mc.accelerated(mc.Transformer(65, 512, 128, 4, 4).to(args.device))
        few, many = np.array([[seconds(50), seconds(500)] for _ in range(args.rounds)]).T
        yield network, f"{1000 * median(many):.0f}", ratio(many, few)


def two_steps(backbone, head):
    model, rng = mc.TwoDirectionalCNN(backbone, head=head), np.random.default_rng(0)
    settings = recipes.fine_tuning(model, epochs=2, batch_size=None, rate=None)
    x = rng.random((settings["batch_size"], *model.input_shape), np.float32)
    elapsed = mc.fit(model, x, rng.integers(1000, size=len(x)), **settings, progress=False)["seconds"]
    parameters = sum(array.size for array in model.params.values())
    return [backbone, head, f"{parameters:,}", len(x), f"{elapsed[1] - elapsed[0]:.1f}", f"{peak_megabytes('cpu'):.0f}"]


def both_passes(kind):
    layer, X = kind((49, 512), (8, 512)), np.ones((64, 49, 512), np.float32)
    seconds = median(repeat(lambda: layer.backward(*layer.forward(X)), number=1, repeat=3))
    return [kind.__name__, f"{1000 * seconds:.0f}", f"{peak_megabytes('cpu'):.0f}"]


def large():
    """Each full-size picture classifier with each head, on the CPU; and what the Kronecker route to dL and dR costs."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        print_table(["backbone", "head", "parameters", "batch", "step, s", "peak MB"], [
            fresh.submit(two_steps, backbone, head).result()
            for backbone in ("caffenet", "vgg16", "resnet18") for head in ("dense", "two-directional")
        ])
        routes = fresh.map(both_passes, [mc.TwoDirectional, mc.KroneckerTwoDirectional])
        print_table(["49×512 → 8×512, batch 64", "both passes, ms", "peak MB"], routes)


AGAINST = against, ["network", "step, ms", "theirs × ours", "inference, ms", "theirs × ours", "peak MB: ours, theirs"]
PARTS = {
    "peers": (peers, ["network", "", "step, ms", "× ours", "inference, ms", "× ours", "peak MB"]),
    "batches": (batches, ["network", "ten times the batch, × the time", "peak MB"]),
    "together": (together, ["network", "two runs together, × the time of one"]),
    "generate": (generate, ["network", "500 tokens, ms", "× the time of 50"]),
}


def machine(device):
    names = [f"{name} {sys.modules[name].__version__}" for name in ("minicaps", "numpy", "cupy") if name in sys.modules]
    names += [f"torch {importlib.metadata.version('torch')}"] if importlib.util.find_spec("torch") else []
    card = device == "cuda" and device_module(device).cuda.runtime.getDeviceProperties(0)["name"].decode()
    return f"{card or platform.machine()}, {os.cpu_count()} cores, {', '.join(names)}."


def product_rate(device):
    A, seconds = mc.to_device(np.ones((2048, 2048), np.float32), device), []
    for _ in range(9):
        start, _, _ = time.perf_counter(), A @ A, wait(device)
        seconds.append(time.perf_counter() - start)
    print(f"float32 matrix product: {2 * len(A) ** 3 / median(seconds) / 1e9:.0f} GFLOP/s")


def main():
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("networks", nargs="*", metavar="NETWORK", help=f"of {', '.join(NETWORKS)} (default: all)")
    options.add_argument("--parts", nargs="+", choices=[*PARTS, "large"], default=list(PARTS))
    options.add_argument("--against", type=Path, metavar="CHECKOUT")
    options.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options.add_argument("--rounds", type=int, default=5)
    options.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which takes minutes")
    args = options.parse_args()
    if unknown := set(args.networks) - set(NETWORKS):
        options.error(f"no network is called {unknown.pop()}")
    try:
        device_module(args.device)
    except mc.DeviceError as error:
        sys.exit(f"error: {error}")
    if args.against and not (args.against / "minicaps").is_dir():
        options.error(f"{args.against} is no checkout of minicaps")
    tests = [sys.executable, "-m", "pytest", "-q", "-k", "cupy"]
    status = subprocess.run(tests, cwd=ROOT).returncode if args.device == "cuda" else 0
    print(machine(args.device), f"The GPU tests {'FAILED' if status else 'passed'}." * (args.device == "cuda"), "\n")
    for measure, header in [AGAINST] if args.against else [PARTS[part] for part in args.parts if part in PARTS]:
        print_table(header, [row for network in args.networks or NETWORKS for row in measure(network, args)])
    if "large" in args.parts:
        large()
    product_rate(args.device)
    sys.exit(status)


if __name__ == "__main__":
    main()
