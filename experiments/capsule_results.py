"""Train one of the full-size capsule networks, then score it once on the test set.

    python experiments/capsule_results.py {mnist,mnist-turned,fashion-mnist,dl4j}
        [--data FOLDER] [--out runs] [--seed N]

Prints one JSON line. Run it again after an interruption and it goes on from its checkpoint.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from scipy import ndimage

import minicaps as mc


def turned(images, rng):
    """Half of the digits are turned by up to 15° and scaled by 0.85 to 1.15 each way. All are shifted."""
    images = images.copy()
    for i in np.flatnonzero(rng.random(len(images)) < 0.5):
        angle = np.radians(rng.uniform(-15, 15))
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        inverse = turn / rng.uniform(0.85, 1.15, 2)
        images[i, ..., 0] = ndimage.affine_transform(images[i, ..., 0], inverse, 13.5 - inverse @ [13.5, 13.5], order=1)
    return mc.RandomShift(2)(images, rng)


RECIPES = {
    "mnist": {"network": mc.CapsNet, "data": "mnist", "epochs": 15, "augment": mc.RandomShift(2)},
    "mnist-turned": {"network": mc.CapsNet, "data": "mnist", "epochs": 20, "augment": turned},
    "fashion-mnist": {"network": mc.CapsNet, "data": "fashion-mnist", "epochs": 5, "augment": mc.RandomShift(0)},
    "dl4j": {"network": mc.DL4JCapsNet, "data": "mnist", "epochs": 3, "augment": mc.RandomShift(0)},
}
BATCH = 128


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipe", choices=RECIPES)
    parser.add_argument("--data", help="a folder of IDX files, in place of the download")
    parser.add_argument("--out", type=Path, default=Path("runs"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    recipe = RECIPES[args.recipe]

    data = mc.load_dataset(args.data or recipe["data"])
    train, held_out = mc.split_indices(data.labels_train, 2000)
    model = recipe["network"](seed=args.seed).to(args.device)
    steps = recipe["epochs"] * -(-len(train) // BATCH)
    history = mc.fit(
        model, data.x_train[train], data.labels_train[train], epochs=recipe["epochs"], batch_size=BATCH,
        optimizer=mc.Adam(mc.CosineDecay(0.001, steps, warm_up=50)), augment=recipe["augment"], seed=args.seed,
        validation=(data.x_train[held_out], data.labels_train[held_out]),
        checkpoint=args.out / f"{args.recipe}-{args.seed}.safetensors", checkpoint_seconds=180, resume=True,
    )
    test = mc.evaluate(model, data.x_test, data.labels_test)
    print(json.dumps({"recipe": args.recipe, "test": test, "cpu_seconds": time.process_time(), "history": history}))


if __name__ == "__main__":
    main()
