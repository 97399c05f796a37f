"""What a model's metadata remembers of its training data, and holding new data to that."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import minicaps as mc
from minicaps.cli.run_folder import MODEL
from minicaps.data.ink import Marks, marks_in, unlike
from minicaps.data.reading import listed, places_of, warn

_SAMPLED = 200            # pictures that stand for a set
_BRIGHTNESS_MARGIN = 0.1
_SMALL_PICTURE = 128**2   # pixels; larger ones are not looked at for marks


def remember(model: mc.Model, data: mc.Dataset, format: mc.PictureFormat | None) -> None:
    layout = {key: value for key, value in data.layout.items() if key != "read"}
    model.metadata.update(classes=list(data.classes), layout=layout)
    if data.x_train.ndim == 2:
        model.metadata["range"] = [data.x_train.min(axis=0).tolist(), data.x_train.max(axis=0).tolist()]
        return
    if isinstance(data.x_train, mc.PictureFiles):
        data = data.with_format(format or data.x_train.format)
        model.metadata["picture"] = dataclasses.asdict(data.x_train.format)
    some = _spread_over(data.x_train)
    brightness = [float(data.x_train[i].mean()) for i in some]
    model.metadata["brightness"] = [min(brightness), max(brightness)]
    is_small = np.prod(data.x_train.shape[1:3]) <= _SMALL_PICTURE
    model.metadata["marks"] = marks_in(data.x_train[some]) if is_small else None


def load_model(path: str, device: str, plain: bool) -> mc.Model:
    model = mc.load(Path(path, MODEL) if Path(path, MODEL).is_file() else path)
    if not isinstance(model, mc.Model):
        raise ValueError(f"{path} holds a {type(model).__name__} with no loss; save a Model to use it here")
    model.method = "plain" if plain else model.method
    return mc.accelerated(model.to(device))


def stored_layout(model: mc.Model) -> dict[str, Any]:
    """A model that was saved from Python has no layout, but may have classes and a shape."""
    known = {"classes": model.metadata.get("classes"), "shape": model.input_shape and list(model.input_shape)}
    return model.metadata.get("layout", {}) | {key: value for key, value in known.items() if value}


def stored_marks(model: mc.Model) -> Marks | None:
    """A model that says nothing of them may be MNIST's, if it has that shape and is as dark."""
    if "marks" in model.metadata:
        return model.metadata["marks"] and Marks(*model.metadata["marks"])
    return Marks() if model.input_shape == (28, 28, 1) and model.metadata.get("brightness", (0, 0))[1] < 0.4 else None


def picture_format(model: mc.Model, of_files: mc.PictureFormat) -> mc.PictureFormat:
    """The model's, with the white that was settled for these files."""
    if "picture" in model.metadata:
        return mc.PictureFormat(**model.metadata["picture"] | {"white": of_files.white})
    if model.input_shape is not None and len(model.input_shape) != 3:
        raise ValueError(f"the model reads samples of shape {model.input_shape}, not pictures")
    return dataclasses.replace(of_files, shape=model.input_shape or of_files.shape)


def conformed(data: mc.Dataset, model: mc.Model) -> mc.Dataset:
    """With pictures in the model's format, and labels that index the model's classes."""
    if isinstance(data.x_train, mc.PictureFiles):
        data = data.with_format(picture_format(model, data.x_train.format))
    known = tuple(model.metadata.get("classes", data.classes))
    places = [places_of(name, known) for name in data.classes]
    if unknown := [name for name, found in zip(data.classes, places, strict=True) if len(found) != 1]:
        unnamed = tuple(str(label) for label in range(len(known)))  # as in IDX files
        if unnamed not in (known, data.classes) or len(known) != len(data.classes) or any(places):
            raise ValueError(f"the data has the class {unknown[0]!r}; the model knows {listed(known, 30)}")
        warn(f"classes are matched by their order alone: {listed(map('{} is {}'.format, data.classes, known), 4)}")
        return data
    place: Any = np.concatenate(places)
    return data._replace(labels_train=place[data.labels_train], labels_test=place[data.labels_test], classes=known)


def check_range(model: mc.Model, x: Any, source: object, rows: Sequence[object] | None = None) -> None:
    """Warn of samples far from those of training, as in other units. `rows` names them."""
    if x.ndim == 2:
        _check_rows(model, x, source, rows or range(len(x)))
    elif "brightness" in model.metadata:
        low, high = model.metadata["brightness"]
        typical = float(np.median([x[i].mean() for i in _spread_over(x)]))
        if not is_usual(model, typical) or (low > 0 and typical < low / 4):
            warn(
                f"{source} has a typical brightness of {typical:.2g}, and the training pictures had {low:.2g} to "
                f"{high:.2g}. Check their range of values (--white), and whether dark and light are exchanged."
            )


def check_picture(model: mc.Model, x: np.ndarray, path: object, is_inverted: bool) -> None:
    """Warn of a picture that is unlike those of training, and name the option that helps."""
    marks, (low, high) = stored_marks(model), model.metadata.get("brightness", (0, 1))

    def problem(x: np.ndarray) -> str | None:
        if not is_usual(model, float(x.mean())):
            return f"brightness {x.mean():.2f}, and the training pictures had {low:.2f} to {high:.2f}"
        return marks and unlike(x, marks)

    if found := problem(x):
        advice = [] if problem(1 - x) else [f"{'without' if is_inverted else 'with'} --invert"]
        advice += ["with --ink, if it is one mark on paper"] * bool(marks)
        warn(f"{path} has {found}.{' Try it ' * bool(advice)}{', or '.join(advice)}{'.' * bool(advice)}")


def is_usual(model: mc.Model, brightness: float) -> bool:
    low, high = model.metadata.get("brightness", (-np.inf, np.inf))
    return low - _BRIGHTNESS_MARGIN <= brightness <= high + _BRIGHTNESS_MARGIN


def _check_rows(model: mc.Model, x: np.ndarray, source: object, rows: Sequence[object]) -> None:
    if "range" in model.metadata:
        low, high = np.array(model.metadata["range"])
    elif isinstance(model, mc.TableModel):
        mean, deviation = (mc.to_host(model["scale"].state[name]) for name in ("mean", "deviation"))
        low, high = mean - 3 * deviation, mean + 3 * deviation
    else:
        return
    if x.shape[1] != len(low):
        return  # the model's own error names both shapes
    span = np.where(high > low, high - low, (high - low).max() or np.inf)
    beyond = np.maximum(low - x, x - high) / span
    far = (beyond > 5) | ((beyond > 0.25) & (np.median(beyond, axis=0) > (0.25 if len(x) > 4 else 0.75)))
    if len(x) > 9:  # values in a far larger unit huddle together, even where they stay in range
        far |= (np.ptp(x, axis=0) > 0) & (abs(x).max(axis=0) < np.maximum(-low, high) / 200) & (len(low) < 100)
        far |= 0 < abs(x).max() < np.maximum(-low, high).max() / 100
    layout = model.metadata.get("layout", {})
    names = [repr(layout["names"][j]) if layout.get("names") else j for j in layout.get("features", range(len(low)))]
    if len(columns := np.flatnonzero(far.any(axis=0) & x.any(axis=0) | far.all(axis=0) & (beyond > 0).all(axis=0))):
        j, others = columns[0], listed(names[k] for k in columns[1:])
        i = int(np.argmax(np.where(far[:, j], beyond[:, j] + 1, -np.inf)))
        warn(
            f"{source}, row {rows[i]}, column {names[j]}: {x[i, j]:.6g} does not fit the range of the training rows, "
            f"{low[j]:.6g} to {high[j]:.6g}.{others and ' Nor do values of column '}{others}{others and '.'} Check the "
            "units, the decimal mark and the columns' order."
        )


def _spread_over(x: Any) -> np.ndarray:
    return np.unique(np.linspace(0, len(x) - 1, _SAMPLED).astype(int))
