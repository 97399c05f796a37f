"""A model for signals or images, made to read the rows of a table."""

from typing import Any

from minicaps.backend import Array
from minicaps.nn.checks import inside, whole
from minicaps.nn.layer import Grads, prefixed
from minicaps.nn.model import Model
from minicaps.nn.normalization import Standardize
from minicaps.nn.shapes import Reshape


class TableModel(Model):
    """Standardises rows (B, columns), folds them into the `input_shape` of `model`, and hands them to it.

    Call `table_model["scale"].fit(rows)` with the training rows. The scaling is saved with the model and is not
    learned, so the gradients are those of `model`. Derived in docs/formulas.md.
    """

    _beside_chain = ()

    def __init__(self, columns: int, model: Model) -> None:
        self.columns, self.model, self.input_shape = whole("columns", columns), model, (columns,)
        self.children = {
            "scale": Standardize(columns),
            "fold": Reshape(model.input_shape or (columns,)),
            "model": model,
        }

    @property
    def classifies(self) -> bool:
        return self.model.classifies

    def prepare(self, x: Array) -> Array:
        """Rows as `model` reads them."""
        with inside("scale"):
            return self["fold"](self["scale"](x))

    def loss_forward(self, x: Array, labels: Any) -> tuple[dict[str, Array], Any, Any]:
        return self.model.loss_forward(self.prepare(x), labels)

    def loss_backward(self, cache: Any) -> Grads:
        return prefixed("model", self.model.loss_backward(cache))

    def set_progress(self, fraction: float) -> None:
        self.model.set_progress(fraction)

    def scores(self, y: Any) -> Array:
        return self.model.scores(y)
