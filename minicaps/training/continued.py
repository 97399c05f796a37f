"""Going on from a `TwoDirectionalCNN` that minicaps has saved, with the same classes or with new ones."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from minicaps.backend import Array, like
from minicaps.nn.table_model import TableModel
from minicaps.training.saving import load
from minicaps.two_directional.network import TwoDirectionalCNN


def is_saved_model(path: Path) -> bool:
    """By its header alone. Whoever reads the file reports what is wrong with it."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(str(path), framework="numpy") as file:
            return (file.metadata() or {}).get("format") == "minicaps"
    except (OSError, SafetensorError):
        return False


def saved_network(path: Path) -> TwoDirectionalCNN:
    model = load(path)
    network = model.model if isinstance(model, TableModel) else model
    if not isinstance(network, TwoDirectionalCNN):
        raise ValueError(
            f"{path} holds a {type(network).__name__}, and only a TwoDirectionalCNN has a backbone to go on from. "
            "Name the model.safetensors of a run of `minicaps train two-directional`."
        )
    network.metadata.update(model.metadata)
    return network


def take_over(model: TwoDirectionalCNN, saved: TwoDirectionalCNN, head: bool) -> None:
    """Copy the backbone, and with `head` the hidden layers and the classes that both know. All of it, or nothing."""
    if model.backbone != saved.backbone:
        raise ValueError(f"the saved model has the backbone {saved.backbone!r}, and this one {model.backbone!r}")
    pairs = _paired("backbone", *({**m["backbone"].params, **m["backbone"].state} for m in (model, saved)))
    for array, values in [*pairs, *(_head_pairs(model, saved) if head else ())]:
        array[...] = like(values, array)


def _head_pairs(model: TwoDirectionalCNN, saved: TwoDirectionalCNN) -> Iterator[tuple[Array, Array]]:
    def hidden(network: TwoDirectionalCNN) -> dict[str, Array]:
        return {name: a for name, a in network["head"].params.items() if not name.startswith("classifier.")}

    def of_class(network: TwoDirectionalCNN, j: int) -> dict[str, Array]:
        return {name: a[..., j:j + 1] for name, a in network["head"]["classifier"].params.items()}

    for name in ("head", "reading", "squared_error"):
        if (theirs := getattr(saved, name)) != (ours := getattr(model, name)):
            raise ValueError(f"the saved model has {name}={theirs!r}, and this one {ours!r}")
    yield from _paired("head", hidden(model), hidden(saved))
    for new, old in _known_classes(model, saved):
        yield from _paired("head.classifier", of_class(model, new), of_class(saved, old))


def _paired(part: str, ours: Mapping[str, Array], theirs: Mapping[str, Array]) -> Iterator[tuple[Array, Array]]:
    for name in {**ours, **theirs}:
        new, old = (arrays[name].shape if name in arrays else "nothing" for arrays in (ours, theirs))
        if new != old:
            raise ValueError(f"for '{part}.{name}' the saved model has {old}, and this one {new}")
        yield ours[name], theirs[name]


def _known_classes(model: TwoDirectionalCNN, saved: TwoDirectionalCNN) -> list[tuple[int, int]]:
    """Each one's place in both: by name if both have names, and otherwise all or none, by their number."""
    new: Any = model.metadata.get("classes")
    old: Any = saved.metadata.get("classes")
    if new and old:
        return [(j, list(old).index(name)) for j, name in enumerate(new) if name in old]
    return [(j, j) for j in range(model.classes)] if model.classes == saved.classes else []
