"""Default networks and training settings for data of a given shape. The commands and the estimators share them."""

from math import ceil, log2
from typing import Any, NamedTuple

import numpy as np

from minicaps.capsules.capsnet import CapsNet
from minicaps.capsules.dl4j import DL4JCapsNet
from minicaps.data.augment import RandomCrop, RandomShift
from minicaps.data.dataset import SampleSet
from minicaps.nn.model import Model
from minicaps.nn.optimizers import SGD, Adam
from minicaps.nn.schedules import ExponentialDecay, StepDecay
from minicaps.nn.table_model import TableModel
from minicaps.orthogonal.network import OrthogonalCNN
from minicaps.training.batches import Augmentation
from minicaps.two_directional.network import HEADS, TwoDirectionalCNN

# From experiments/flowers.py. With the averaging start 0.003 does as well as 0.001, but it is nearer to diverging.
_FROZEN_RATES = {"two-directional": 0.001, "dense": 0.01, "average": 1.0}
POOLING: dict[str, Any] = {"start": "pooling", "dropout": 0.2}  # the command's head on photographs
_FOR_SQUARED_ERROR = {"relu": 0.0024, "sigmoid": 0.8}  # the most that a classifier bears, on one pooled map
_FOR_RANDOM_WEIGHTS = 1 / 32  # they give all pictures nearly the same map, so the samples' steps add up
_WHOLE_RATES = {"resnet18": 3e-5, "vgg16": 1e-5, "caffenet": 1e-5, "small": 1e-4}
_CAPSULES_ON_ROWS: dict[str, Any] = {
    "maps": 64, "kernel": 1, "primary_types": 8, "primary_kernel": 1, "dimensions": 8, "decoder": None,
}


class Recipe(NamedTuple):
    """The rate falls to `decay` times itself over `epochs`, whatever the length of a run, so a run can be extended."""

    model: Model
    epochs: int
    batch_size: int
    rate: float
    decay: float = 0.1
    augment: Augmentation | None = None

    def fit_arguments(
        self, samples: int, epochs: int | None, batch_size: int | None, rate: float | None
    ) -> dict[str, Any]:
        """Each None takes the recipe's value."""
        batch_size, rate = self.batch_size if batch_size is None else batch_size, self.rate if rate is None else rate
        schedule = ExponentialDecay(rate, self.decay, every=self.epochs * -(-samples // max(1, batch_size)))
        epochs = self.epochs if epochs is None else epochs
        return {"epochs": epochs, "batch_size": batch_size, "optimizer": Adam(schedule), "augment": self.augment}


def capsnet(x: SampleSet, classes: int, **settings: Any) -> Recipe:
    """A table's columns have no order, so they become the channels of one pixel, and the convolutions dense layers."""
    if x.ndim == 2:
        return _for_rows(x, CapsNet((1, 1, x.shape[1]), classes, **(_CAPSULES_ON_ROWS | settings)), rate=0.01)
    model = CapsNet.for_images(x.shape[1:], classes, **settings)
    if model.maps < 256:
        return Recipe(model, _epochs(len(x), 20_000), 32, 0.005)
    return Recipe(model, 8, 128 if len(x) > 5000 else 32, 0.001, decay=0.8**8, augment=RandomShift(2))


def dl4j_capsnet(x: SampleSet, classes: int, slope: float | None = None, **settings: Any) -> Recipe:
    """With a `slope`, a leaky ReLU comes ahead of the primary capsules' squash."""
    if slope is not None:
        if not slope >= 0 or {"primary_activation", "primary_slope"} & settings.keys():
            raise ValueError(f"slope must be at least 0, with no primary_activation or primary_slope; got {slope}")
        settings |= {"primary_activation": "leaky_relu", "primary_slope": slope}
    if x.ndim == 2:
        sizes = {name: size for name, size in _CAPSULES_ON_ROWS.items() if name != "decoder"}
        return _for_rows(x, DL4JCapsNet((1, 1, x.shape[1]), classes, **(sizes | settings)), rate=0.01)
    model = DL4JCapsNet.for_images((x.shape[1], x.shape[2], x.shape[3]), classes, **settings)
    if model.maps < 256:
        return Recipe(model, _epochs(len(x), 30_000), 32, 0.005)
    return Recipe(model, 3, 128 if len(x) > 5000 else 32, 0.001)


def two_directional(x: SampleSet, classes: int, **settings: Any) -> Recipe:
    """A small network, from scratch. A table's row is a picture one pixel wide."""
    shape = (x.shape[1], 1, 1) if x.ndim == 2 else x.shape[1:]
    small: dict[str, Any] = {"input_shape": shape, "width": 512, "dropout": 0.1}
    unused = HEADS.get(settings.get("head", ""), ())
    chosen = {key: value for key, value in (small | settings).items() if key not in unused or value != small.get(key)}
    model = TwoDirectionalCNN("small", classes, **chosen)
    rate = 0.0005 if model.squared_error == "relu" else 0.005  # one long step can leave a class's output at 0 for good
    return _for_rows(x, model, rate) if x.ndim == 2 else _for_images(x, model, rate)


def orthogonal(x: SampleSet, classes: int, **settings: Any) -> Recipe:
    """A table's row is a signal, as in the paper."""
    if x.ndim == 2:
        return _for_rows(x, OrthogonalCNN((x.shape[1], 1), classes, **settings), rate=0.02)
    defaults: dict[str, Any] = {"maps": 8, "pool": 2 if min(x.shape[1:3]) > 16 else 1, "form": "cosine"}
    return _for_images(x, OrthogonalCNN(x.shape[1:], classes, **(defaults | settings)), 0.005)


def frozen_backbone(
    model: TwoDirectionalCNN, maps: Any, epochs: int | None, batch_size: int | None, rate: float | None,
    is_random: bool = False,
) -> dict[str, Any]:
    """The arguments of `fit` for the head on `maps`. 20 epochs, or 480 steps; the rate drops to 0.3 twice in them."""
    batch_size = batch_size or 64
    per_epoch = -(-len(maps) // batch_size)
    usual = max(20, 480 // per_epoch)
    rate = rate or _frozen_rate(model) * _caution(maps) * (_FOR_RANDOM_WEIGHTS if is_random else 1)
    schedule = StepDecay(rate, 0.3, every=usual * 4 // 10 * per_epoch)
    optimizer = _papers_sgd(model, schedule)
    if _pools(model):  # the classifier reads several copies of the pooled map; under heavy dropout, L and R learn noise
        optimizer.weight_decay = 0.0005 * _copies(model)
        optimizer.multipliers = {"*.L": 0.01, "*.R": 0.1} if model.dropout < 0.3 else {"*.L": 0.001, "*.R": 0.001}
    return {"epochs": usual if epochs is None else epochs, "batch_size": batch_size, "optimizer": optimizer}


def after_the_head(
    model: TwoDirectionalCNN, samples: int, epochs: int | None, batch_size: int | None, rate: float | None
) -> dict[str, Any]:
    """The arguments of `fit` for the whole network, after its head. The rate falls to a tenth in 10 epochs."""
    settings = fine_tuning(model, epochs, batch_size, None)
    per_epoch = -(-samples // settings["batch_size"])
    schedule = ExponentialDecay(_WHOLE_RATES[model.backbone] if rate is None else rate, 0.1, every=10 * per_epoch)
    norms = ["*.gamma", "*.beta"] if model.backbone == "resnet18" else []  # their statistics are those the head knows
    return settings | {"optimizer": Adam(schedule, multipliers={"head.*": 0.1}, frozen=norms)}


def fine_tuning(
    model: TwoDirectionalCNN, epochs: int | None, batch_size: int | None, rate: float | None, is_random: bool = False
) -> dict[str, Any]:
    """The paper's arguments of `fit` for the whole network, but for its 40,000 steps. It names no batch size."""
    rate = rate or 1e-4 * (_FOR_RANDOM_WEIGHTS if is_random and model.backbone != "resnet18" else 1)  # which normalises
    return {
        "epochs": 10 if epochs is None else epochs,
        "batch_size": batch_size or (8 if model.backbone == "vgg16" else 16),
        "optimizer": _papers_sgd(model, StepDecay(rate, 0.9, every=15_000)),
        "augment": RandomCrop(min((model.input_shape or ())[:2])),
    }


def _pools(model: TwoDirectionalCNN) -> bool:
    return model.head == "two-directional" and model.start == "pooling"


def _copies(model: TwoDirectionalCNN) -> int:
    return 1 if model.head == "average" else max(1, model.width // model.map_shape[-1])


def _frozen_rate(model: TwoDirectionalCNN) -> float:
    rate = 0.24 / _copies(model) if _pools(model) else _FROZEN_RATES[model.head]
    return min(3 * rate, _FOR_SQUARED_ERROR[model.squared_error] / _copies(model)) if model.squared_error else rate


def _caution(maps: Any) -> float:
    """The rates suit ImageNet's backbones, whose pooled maps have a mean square of 0.1 to 0.2. Larger maps need less.

    It is a power of 2, so that a run that resumes, or runs on several ranks, finds the same.
    """
    some = maps[np.unique(np.linspace(0, len(maps) - 1, 64).astype(int))]
    excess = float(np.square(some.mean(axis=(1, 2), dtype=np.float64)).mean()) / 0.2
    return 2.0 ** -ceil(log2(excess)) if 2 < excess < np.inf else 1.0


def _papers_sgd(model: TwoDirectionalCNN, schedule: StepDecay) -> SGD:
    tenfold = {"*.L": 10, "*.R": 10} if model.head == "two-directional" else {}
    return SGD(schedule, momentum=0.9, weight_decay=0.0005, multipliers=tenfold)


def _for_rows(x: SampleSet, model: Model, rate: float) -> Recipe:
    table_model = TableModel(x.shape[1], model)
    table_model["scale"].fit(x[:])
    return Recipe(table_model, _epochs(len(x), 100_000), 32 if len(x) < 5000 else 128, rate)


def _for_images(x: SampleSet, model: Model, rate: float) -> Recipe:
    return Recipe(model, _epochs(len(x), 30_000), 32 if len(x) < 5000 else 128, rate)


def _epochs(samples: int, to_see: int) -> int:
    return min(100, max(8, to_see // samples))
