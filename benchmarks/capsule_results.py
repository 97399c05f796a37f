"""Train one of the full-size capsule networks, then score it once on the test set.

    python benchmarks/capsule_results.py {mnist,fashion-mnist,dl4j} [--data FOLDER] [--out runs] [--device cuda]

Prints one JSON line. Run it again after an interruption and it goes on from its checkpoint.
"""

import argparse
import json
import time
from pathlib import Path

import minicaps as mc

RECIPES = {
    "mnist": {"network": mc.CapsNet, "data": "mnist", "epochs": 15, "shift": 2},
    "fashion-mnist": {"network": mc.CapsNet, "data": "fashion-mnist", "epochs": 5, "shift": 0},
    "dl4j": {"network": mc.DL4JCapsNet, "data": "mnist", "epochs": 3, "shift": 0},
}
BATCH = 128


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipe", choices=RECIPES)
    parser.add_argument("--data", help="a folder of IDX files, in place of the download")
    parser.add_argument("--out", type=Path, default=Path("runs"))
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    recipe = RECIPES[args.recipe]

    data = mc.load_dataset(args.data or recipe["data"])
    train, held_out = mc.split_indices(data.labels_train, 2000)
    model = recipe["network"]().to(args.device)
    steps = recipe["epochs"] * -(-len(train) // BATCH)
    history = mc.fit(
        model, data.x_train[train], data.labels_train[train], epochs=recipe["epochs"], batch_size=BATCH,
        optimizer=mc.Adam(mc.CosineDecay(0.001, steps, warm_up=50)), augment=mc.RandomShift(recipe["shift"]),
        validation=(data.x_train[held_out], data.labels_train[held_out]),
        checkpoint=args.out / f"{args.recipe}.safetensors", checkpoint_seconds=180, resume=True,
    )
    test = mc.evaluate(model, data.x_test, data.labels_test)
    print(json.dumps({"recipe": args.recipe, "test": test, "cpu_seconds": time.process_time(), "history": history}))


if __name__ == "__main__":
    main()
