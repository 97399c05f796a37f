"""Seeded draws. All are made by NumPy, so one seed gives one run on either backend."""

from typing import TypeAlias

import numpy as np

from minicaps.nn.memory import require_weights

Seed: TypeAlias = int | np.random.Generator | None

_unseeded = np.random.SeedSequence(0)


def generator(seed: Seed) -> np.random.Generator:
    """Without a seed, the next of a fixed series: two layers differ, and two runs of a program do not."""
    return np.random.default_rng(_unseeded.spawn(1)[0] if seed is None else seed)


def normal(seed: Seed, shape: tuple[int, ...], deviation: float) -> np.ndarray:
    require_weights(shape, f"a layer with W of shape {shape}", "Give it fewer inputs or outputs.")
    weights = generator(seed).standard_normal(shape, dtype=np.float32)
    weights *= deviation
    return weights
