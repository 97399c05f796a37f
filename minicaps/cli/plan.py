"""What a training method hands to `minicaps train`."""

import argparse
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import minicaps as mc
from minicaps.cli.launchers import launched_world
from minicaps.data.dataset import SampleSet
from minicaps.data.stored import StoredSamples
from minicaps.fine_tuning import Fit, Stage, in_two_stages
from minicaps.nn.batches import batch_indices
from minicaps.recipes import Recipe
from minicaps.training.progress import History


class Plan(NamedTuple):
    model: mc.Model           # what is saved and tested
    learner: mc.Model         # what `fit` trains: the model, or its head
    data: mc.Dataset          # as the learner reads it; the test part is the validation set
    settings: dict[str, Any]  # for `fit`
    format: mc.PictureFormat | None = None  # how the model reads a picture file, if not as the data set does
    first: Stage | None = None              # the head alone, ahead of fine-tuning

    def train(self, fit: Fit, steps: int | None) -> dict[str, Any]:
        """Gives entries for metrics.json."""
        losses: History = {}
        settings = self.settings | {"steps": steps, "step_losses": losses}
        if self.first is None:
            record = {"history": fit(self.learner, self.data, settings)}
        else:
            record = in_two_stages(self.first, Stage(self.learner, self.data, settings), fit)
            if "history" not in record:  # the second stage diverged
                return record | {"history": record["head_history"]}
            if after := record["history"].get("validation_accuracy"):
                before = record["head_history"]["validation_accuracy"]
                tell(f"validation: {before[-1]:.2%} for the head, {after[-1]:.2%} fine-tuned; kept: {record['kept']}")
        return record | {"steps": _thinned(losses, -(-len(self.data.x_train) // self.settings["batch_size"]))}


def tell(news: str) -> None:
    """Once, however many ranks there are."""
    if (world := launched_world()) is None or world.rank == 0:
        print(news, file=sys.stderr)


def _thinned(losses: History, per_epoch: int) -> History:
    """At most 500 means of neighbouring steps, and the place in the epochs at which each ends."""
    count = len(losses["total"])
    ends = np.unique(np.linspace(0, count, 501).astype(int))[1:]
    means = {name: [float(run.mean()) for run in np.split(np.array(each), ends[:-1])] for name, each in losses.items()}
    return {"epoch": (ends / per_epoch).tolist(), **means}


def follow(recipe: Recipe, args: argparse.Namespace, data: mc.Dataset) -> Plan:
    settings = recipe.fit_arguments(len(data.x_train), args.epochs, args.batch_size, args.rate)
    if isinstance(data.x_train, mc.PictureFiles):
        data = computed_once(lambda batch: batch, args, data, "reading pictures")
    return Plan(recipe.model, recipe.model, data, settings)


def computed_once(
    function: Callable[[np.ndarray], np.ndarray], args: argparse.Namespace, data: mc.Dataset, title: str
) -> mc.Dataset:
    """The data set with `function` applied to every sample, kept on disk."""
    from tqdm import tqdm

    def stored(x: SampleSet) -> StoredSamples:
        parts = tqdm(batch_indices(x, None), title, unit="batch", delay=2, file=sys.stderr) if len(x) else []
        return StoredSamples((function(x[part]) for part in parts), args.out)

    return data._replace(x_train=stored(data.x_train), x_test=stored(data.x_test))


def given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """The model's arguments: those of the options that the user set, and the method that `--plain` asks for."""
    chosen = {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    return chosen | {"method": "plain"} if args.plain else chosen
