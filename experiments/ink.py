"""How often `predict --ink` reads simulated phone pictures of MNIST's digits rightly.

    python experiments/ink.py MODEL_FILE [--data FOLDER] [--count 300] [--part test] [--out runs]

The pictures have dark ink of several widths, uneven light, grain, specks and JPEG's blocks. The digit is of any size,
off centre and a little turned. Some sheets are ruled, some lie under a shadow, and some show the table beside them.
"""

import argparse
import contextlib
import io
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

import minicaps as mc
from minicaps.cli import main as command

SCENES = ("plain", "thin pen", "ruled", "shadow", "table")


def photograph(digit, scene, rng):
    H, W = rng.permutation([600, 800])
    side = int(rng.uniform(0.25, 0.85) * 600)
    mark = Image.fromarray(digit).resize((side, side), Image.Resampling.BICUBIC).rotate(rng.uniform(-6, 6))
    mark = np.asarray(mark).clip(0, 1)
    if scene == "thin pen":  # the ridge of the stroke
        depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(mark > 0.3), side / 100)
        ridge = (depth > 0.8 * ndimage.maximum_filter(depth, side // 14)) & (depth > 1)
        mark = ndimage.gaussian_filter(1.0 * ridge, 1)
    ink, top, left = np.zeros((H, W)), rng.integers(H - side), rng.integers(W - side)
    ink[top:top + side, left:left + side] = mark
    for y, x in rng.integers((H - 4, W - 4), size=(rng.integers(5), 2)):
        ink[y:y + 4, x:x + 4] = 1

    y, x = np.meshgrid(np.linspace(-1, 1, H), np.linspace(-1, 1, W), indexing="ij")
    paper = np.ones((H, W, 3)) * rng.uniform(0.85, 1, 3)
    if scene == "ruled":
        paper[(np.arange(H)[:, None] + rng.uniform(-20, 20) * x) % rng.integers(40, 90) < 2.5] *= (0.65, 0.75, 0.95)
    scene_colours = paper * (1 - ink[..., None] * (1 - rng.uniform(0.05, 0.5) * rng.uniform(0.6, 1, 3)))
    if scene == "table":
        edge = (x if rng.random() < 0.5 else y) * rng.choice([-1, 1]) + rng.uniform(-0.05, 0.05) * (x + y)
        is_bare = ~ndimage.binary_dilation(ink > 0.1, iterations=12)
        scene_colours[(edge > rng.uniform(0.75, 0.95)) & is_bare] = (0.3, 0.2, 0.1)
    light = rng.uniform(0.55, 0.9) * (1 + rng.uniform(-0.2, 0.2) * x + rng.uniform(-0.2, 0.2) * y - 0.1 * (x**2 + y**2))
    if scene == "shadow":
        light *= 1 - 0.45 / (1 + np.exp(-rng.uniform(8, 40) * (x * rng.normal() + y * rng.normal() - 0.2)))
    seen = ndimage.gaussian_filter(scene_colours * light[..., None], (1, 1, 0)) + rng.normal(0, 0.02, (H, W, 1))
    return Image.fromarray((255 * seen.clip(0, 1)).astype(np.uint8))


def predicted(model, paths, *options):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as warnings:
        for path in paths:
            if command(["predict", model, str(path), *options]):
                print("\tnone\t")
    return np.array([line.split("\t")[1] for line in out.getvalue().splitlines()]), warnings.getvalue()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--data", default="mnist")
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--part", choices=["train", "test"], default="test")
    parser.add_argument("--out", type=Path, default=Path("runs"))
    args = parser.parse_args()
    data, folder = mc.load_dataset(args.data), args.out / f"ink-{args.part}"
    x, labels = (a[:args.count] for a in (data[2:4] if args.part == "test" else data[:2]))
    scenes = np.resize(SCENES, len(x))
    paths = [folder / f"{n:04}.jpg" for n in range(len(x))]
    folder.mkdir(parents=True, exist_ok=True)
    for n, path in enumerate(paths):
        if not path.exists():
            photograph(x[n, ..., 0], scenes[n], np.random.default_rng([args.part == "test", n])).save(path, quality=80)

    print(f"the digits themselves: {np.mean(mc.accelerated(mc.load(args.model)).predict(x) == labels):.1%}")
    without, warnings = predicted(args.model, paths)
    print(f"without --ink: {np.mean(without == labels.astype(str)):.1%}, with {warnings.count('--ink')} warnings")
    is_right = predicted(args.model, paths, "--ink")[0] == labels.astype(str)
    print(f"with --ink: {is_right.mean():.1%};", ", ".join(f"{s} {is_right[scenes == s].mean():.1%}" for s in SCENES))


if __name__ == "__main__":
    main()
