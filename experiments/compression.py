"""A trained dense network on MNIST, compressed by `TwoDirectional.from_dense` and trained on, beside other starts.

    python experiments/compression.py [--data FOLDER] [--out runs]

The network is 784 -> 196 -> 10. Its first layer becomes L X R from 28×28 to 14×14. All settings were fixed beforehand.
"""

import copy
import time
from functools import partial

from common import column, once, paired, parser, print_table, spread

import minicaps as mc

SEEDS, DENSE_EPOCHS, EPOCHS, BATCH, RATE = range(5), 5, 2, 128, 0.003
INPUTS, OUTPUTS = (28, 28), (14, 14)


def fit(model, data, epochs, seed):
    """Gives the CPU seconds."""
    began = time.process_time()
    optimizer = mc.Adam(mc.CosineDecay(RATE, epochs * -(-len(data.x_train) // BATCH), warm_up=20))
    mc.fit(model, *data[:2], epochs=epochs, batch_size=BATCH, optimizer=optimizer, seed=seed, progress=False)
    return time.process_time() - began


def scored(model, data, training):
    fast, began = mc.accelerated(model), time.process_time()
    accuracy = float((fast.predict(data.x_test) == data.labels_test).mean())
    parameters = sum(array.size for array in model.params.values())
    return {"accuracy": accuracy, "parameters": parameters, "train": training, "predict": time.process_time() - began}


def around(hidden, classifier):
    layers = mc.Reshape(INPUTS), hidden, mc.Flatten(), mc.ReLU(), copy.deepcopy(classifier)
    return mc.Model(mc.Sequential(*layers), mc.CrossEntropy())


def run(data, seed):
    hidden, classifier = mc.Dense(784, 196, seed=seed), mc.Dense(196, 10, seed=100 + seed)
    untrained = copy.deepcopy(classifier)
    dense = mc.Model(mc.Sequential(mc.Flatten(), hidden, mc.ReLU(), classifier), mc.CrossEntropy())
    results = {f"dense, {DENSE_EPOCHS} epochs": scored(dense, data, fit(dense, data, DENSE_EPOCHS, seed))}

    began = time.process_time()
    model = around(mc.TwoDirectional.from_dense(hidden, INPUTS, OUTPUTS), classifier)
    seconds = time.process_time() - began
    results["from_dense, no training"] = scored(model, data, seconds)
    results[f"from_dense, {EPOCHS} epochs"] = scored(model, data, seconds + fit(model, data, EPOCHS, seed))
    for start, epochs in ("identity", EPOCHS), ("average", EPOCHS), ("average", DENSE_EPOCHS + EPOCHS):
        model = around(mc.TwoDirectional(INPUTS, OUTPUTS, start=start, bias=True), untrained)
        results[f"{start} start, {epochs} epochs"] = scored(model, data, fit(model, data, epochs, seed))
    return {"networks": results}


def main():
    options = parser(__doc__)
    options.add_argument("--data", default="mnist")
    args = options.parse_args()
    data = mc.load_dataset(args.data)
    seeds = [once(args.out / "compression", f"seed {seed}", partial(run, data, seed))["networks"] for seed in SEEDS]
    ours, rows = column([networks[f"from_dense, {EPOCHS} epochs"] for networks in seeds], "accuracy"), []
    for name in seeds[0]:
        runs = [networks[name] for networks in seeds]
        accuracy = column(runs, "accuracy")
        rows.append([
            name, f"{runs[0]['parameters']:,}", spread(accuracy, 2),
            "" if (accuracy == ours).all() else paired(accuracy, ours, 2),
            f"{column(runs, 'train').mean():.2f}", f"{column(runs, 'predict').mean():.3f}",
        ])
    print_table(["network", "parameters", "accuracy", "against from_dense, trained", "CPU seconds to train",
                 "to predict 10,000"], rows)


if __name__ == "__main__":
    main()
