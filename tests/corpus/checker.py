"""How often `gradcheck` is right, beside `torch.autograd.gradcheck` at its defaults.

    python -m tests.corpus.checker [--checks 1000] [--data FOLDER]

PyTorch checks the very same NumPy passes, wrapped as an autograd function, at the same point. It is run twice: on the
float32 arrays as they are given, and on a float64 copy, as its documentation asks.
"""

import argparse
import copy
import time
import warnings
from collections import Counter
from itertools import cycle, islice

import numpy as np
import torch

import minicaps as mc
from experiments.common import print_table
from minicaps.checking.nested import leaves, rebuilt
from tests.corpus.planted_mistakes import MISTAKES, cases, planted


def torch_passes(layer, x, *target, dtype):
    layer, is_model = copy.deepcopy(layer).astype(dtype), isinstance(layer, mc.Model)
    inputs = [a.astype(dtype) if a.dtype.kind == "f" else a for a in leaves(x)]
    checked = [] if is_model else [i for i, a in enumerate(inputs) if a.dtype.kind == "f"]

    class Wrapped(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *tensors):
            arrays, given = [t.detach().numpy().copy() for t in tensors], list(inputs)
            for i in checked:
                given[i] = arrays.pop(0)
            for param, array in zip(layer.params.values(), arrays, strict=True):
                param[...] = array
            if is_model:
                losses, _, ctx.cache = layer.loss_forward(rebuilt(x, iter(given)), *target)
            ctx.y, ctx.cache = (
                (losses["total"], ctx.cache) if is_model else layer.forward(rebuilt(x, iter(given)), *target)
            )
            return tuple(torch.tensor(np.array(part)) for part in leaves(ctx.y))

        @staticmethod
        def backward(ctx, *upstream):
            for param, tensor in zip(layer.params.values(), tensors[len(checked):], strict=True):
                param[...] = tensor.detach().numpy()
            dy = rebuilt(ctx.y, (t.numpy().copy() for t in upstream))
            if is_model:
                dx, grads = None, {name: dy * g for name, g in layer.loss_backward(ctx.cache).items()}
            else:
                dx, grads = layer.backward(dy, ctx.cache)
            results = [*(leaves(dx)[i] for i in checked), *(grads[name] for name in layer.params)]
            return tuple(torch.tensor(np.array(g)) for g in results)

    tensors = [torch.tensor(a, requires_grad=True) for a in (*(inputs[i] for i in checked), *layer.params.values())]
    try:
        return torch.autograd.gradcheck(Wrapped.apply, tensors)
    except (RuntimeError, ValueError, KeyError):
        return False


def main():
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("--checks", type=int, default=1000)
    options.add_argument("--data", default="mnist")
    args = options.parse_args()
    warnings.simplefilter("ignore")
    dtypes, caught, named, alarms, verdicts = (np.float64, np.float32), Counter(), Counter(), Counter(), Counter()

    for mistake in MISTAKES:
        with planted(mistake):
            report = mc.gradcheck(*cases(0)[mistake.case]())
            caught["ours"] += report.verdict == "fail"
            for dtype in dtypes:
                caught[dtype] += not (passes := torch_passes(*cases(0)[mistake.case](), dtype=dtype))
                if passes and dtype is np.float64:
                    print(f"PyTorch passes {mistake}")
        causes = {failure.cause for failure in report.failures}
        named["right" if mistake.cause in causes else "wrong" if mistake.cause else "without"] += 1
        named["unknown"] += not mistake.cause and causes == {"unknown"}

    false_alarms = Counter()
    for seed, name in enumerate(islice(cycle(cases(0)), args.checks)):
        verdicts[verdict := mc.gradcheck(*cases(seed)[name](), seed=seed).verdict] += 1
        if verdict != "pass":
            print(f"minicaps: {verdict} on {name}, seed {seed}")
        for dtype in dtypes:
            alarms[dtype] += not (passes := torch_passes(*cases(seed)[name](), dtype=dtype))
            false_alarms[name] += not passes and dtype is np.float64
    print(f"PyTorch in float64 fails these right layers: {dict(+false_alarms)}\n")
    print_table(
        ["", "minicaps", "PyTorch, float64", "PyTorch, float32"],
        [
            [f"mistakes caught, of {len(MISTAKES)}", caught["ours"], *(caught[dtype] for dtype in dtypes)],
            [
                f"right cause, of the {named['right'] + named['wrong']} that have a name",
                named["right"],
                "none given",
                "none given",
            ],
            [f"`unknown` alone, of the other {named['without']}", named["unknown"], "", ""],
            [f"right layers failed, of {args.checks}", verdicts["fail"], *(alarms[dtype] for dtype in dtypes)],
            ["inconclusive", verdicts["inconclusive"], "", ""],
        ],
    )

    data, start, cpu = mc.load_dataset(args.data), time.perf_counter(), time.process_time()
    report = mc.gradcheck(mc.CapsNet(), data.x_train[:2], data.labels_train[:2])
    print(f"The full CapsNet on two digits: {report.verdict} in {time.perf_counter() - start:.0f} s", end=" ")
    print(f"({time.process_time() - cpu:.0f} s of CPU)")


if __name__ == "__main__":
    main()
