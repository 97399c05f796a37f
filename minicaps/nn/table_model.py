"""A model for signals or images, made to read the rows of a table."""

from typing import Any

from numpy.typing import ArrayLike

from minicaps.backend import Array
from minicaps.nn.checks import inside, whole
from minicaps.nn.layer import Cache, Flow, Grads, prefixed
from minicaps.nn.losses import Losses
from minicaps.nn.model import Model
from minicaps.nn.normalization import Standardize
from minicaps.nn.settings import Setting
from minicaps.nn.shapes import Reshape


class TableModel(Model):
    """Standardises rows (B, columns), folds them into the `input_shape` of `model`, and hands them to it.

    Call `table_model["scale"].fit(rows)` with the training rows. The scaling is saved with the model and is not
    learned, so the gradients are those of `model`. Derived in docs/formulas.md.
    """

    _fixed, _beside_chain = ("columns", "model"), ()

    def __init__(self, columns: int, model: Model) -> None:
        self.columns, self.input_shape = whole("columns", columns), (columns,)
        self.children = {
            "scale": Standardize(columns),
            "fold": Reshape(model.input_shape or (columns,)),
            "model": model,
        }

    def __setattr__(self, name: str, value: object) -> None:
        """A setting of `model`, such as `iterations`, goes to it."""
        inner = self._own("children").get("model")
        if not hasattr(TableModel, name) and isinstance(getattr(type(inner), name, None), Setting):
            setattr(inner, name, value)
        else:
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        inner = vars(self).get("_children", {}).get("model")
        is_its_setting = isinstance(getattr(type(inner), name, None), Setting)
        return getattr(inner, name) if is_its_setting else object.__getattribute__(self, name)

    @property
    def model(self) -> Any:
        """The model inside."""
        return self["model"]

    @property
    def classifies(self) -> bool:
        return self.model.classifies

    def prepare(self, x: Array) -> Array:
        """Rows as `model` reads them."""
        with inside("scale"):
            return self["fold"](self["scale"](x))

    def loss_forward(self, x: Array, labels: ArrayLike) -> tuple[Losses, Flow, Cache]:
        self._require_chain(TableModel, "scale", "fold", "model")
        return self.model.loss_forward(self.prepare(x), labels)

    def loss_backward(self, cache: Cache) -> Grads:
        if self["scale"].params or self["fold"].params:
            raise ValueError("a TableModel trains its 'model' alone: put a layer that learns inside that")
        return prefixed("model", self.model.loss_backward(cache))

    def set_progress(self, fraction: float) -> None:
        self.model.set_progress(fraction)

    def scores(self, y: Flow) -> Array:
        return self.model.scores(y)

    def settings(self) -> dict[str, object]:
        return super().settings() | {"model": self.model}

    def _class_count(self) -> int | None:
        return self.model._class_count()
