"""A checkpoint is a model file that also holds the optimiser and the place in the run."""

import dataclasses
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from minicaps.files import FilePath
from minicaps.nn.model import Model
from minicaps.nn.optimizers import Optimizer
from minicaps.training import saving


@dataclasses.dataclass
class Position:
    """How far a run has come. Batches and augmentation are drawn from (seed, step), so this is its random state too."""

    step: int = 0
    sums: dict[str, Any] = dataclasses.field(default_factory=dict)  # each loss, over this epoch's samples so far
    seconds: float = 0.0
    history: dict[str, list[float]] = dataclasses.field(default_factory=dict)


class Pace:
    """When to write: every so many seconds, and after each epoch as long as that takes under a twentieth of the run."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.written, self.cost = seconds, time.monotonic(), 0.0

    def is_due(self, ends_epoch: bool) -> bool:
        waited = time.monotonic() - self.written
        return waited >= self.seconds or (ends_epoch and waited >= 20 * self.cost)

    @contextmanager
    def writing(self) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.written = time.monotonic()
        self.cost = self.written - start


def write_checkpoint(
    path: FilePath, model: Model, optimizer: Optimizer, position: Position, run: dict[str, Any]
) -> None:
    place = vars(position) | {"sums": {name: float(total) for name, total in position.sums.items()}}
    record = {"run": _recipe(model, optimizer, run), "position": place, "optimizer_steps": optimizer.steps}
    saving.write(path, model, {f"optimizer/{name}": array for name, array in optimizer.state.items()}, record)


def read_checkpoint(path: FilePath, model: Model, optimizer: Optimizer, run: dict[str, Any]) -> Position:
    """Restore the model and the optimiser, if the checkpoint is of this very run."""
    saved = saving.read(path)
    if "position" not in saved.record:
        raise ValueError(f"cannot resume from {path}: it is a model, not a checkpoint")
    for name, value in _recipe(model, optimizer, run).items():
        if (before := saved.record["run"].get(name)) != value:
            raise ValueError(f"cannot resume from {path}: it was made with {name} = {before}, and this run has {value}")
    saving.fill(model, saved)
    optimizer.steps = saved.record["optimizer_steps"]
    optimizer.state = {k.removeprefix("optimizer/"): a for k, a in saved.arrays.items() if k.startswith("optimizer/")}
    return Position(**saved.record["position"])


def _recipe(model: Model, optimizer: Optimizer, run: dict[str, Any]) -> dict[str, Any]:
    """All that must stay the same for a resumed run to end as an unbroken one would."""
    description = saving.describe(model)
    recipe = {**run, "model": description["layer"], **description.get("settings", {})}
    recipe |= {"optimizer": type(optimizer).__name__, **optimizer.settings()}
    return json.loads(
        json.dumps(recipe, default=lambda v: repr(v) if dataclasses.is_dataclass(v) else type(v).__name__)
    )
