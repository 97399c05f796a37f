"""One picture of what each method has learned."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from minicaps.backend import to_host
from minicaps.capsules.capsnet import CapsNet
from minicaps.data.dataset import SampleSet
from minicaps.fast.swapping import accelerated
from minicaps.nn.containers import Sequential
from minicaps.nn.shapes import Flatten
from minicaps.orthogonal.measures import mean_cosine
from minicaps.orthogonal.network import OrthogonalCNN
from minicaps.plots.figure import subplots
from minicaps.two_directional.layer import TwoDirectional


def reconstructions(model: CapsNet, x: SampleSet, count: int = 10) -> Figure:
    """The first images, and under each what the decoder draws from its longest capsule."""
    model, images = accelerated(model), to_host(x[:count])
    names = model.metadata.get("classes", ())
    figure, panels = subplots(2, len(images), figsize=(0.6 + len(images), 2.5), squeeze=False)
    for row, label, pictures in zip(panels, ("input", "redrawn"), (images, model.reconstruct(images)), strict=True):
        for axes, picture in zip(row, pictures.clip(0, 1), strict=True):
            axes.imshow(picture if picture.shape[2] == 3 else picture.mean(axis=2), cmap="gray", vmin=0, vmax=1)
            axes.set(xticks=[], yticks=[])
        row[0].set_ylabel(label)
    for axes, predicted in zip(panels[1], model.predict(images), strict=True):
        axes.set_xlabel(str(names[predicted] if predicted < len(names) else predicted), parse_math=False)
    figure.supxlabel("predicted class", fontsize="medium")
    return figure


def two_directional_weights(layer: TwoDirectional) -> Figure:
    """L and R, and the dense weight L ⊗ Rᵀ that they stand for (on rows laid end to end)."""
    L, R = to_host(layer.params["L"]), to_host(layer.params["R"])
    matrices = [("L", L, "input row", "output row"), ("R", R, "output column", "input column")]
    matrices.append(("L ⊗ Rᵀ", np.kron(L[:3, :14], R.T[:12, :12]), "input entry", "output entry"))
    figure, panels = subplots(1, 3, figsize=(12, 3.5))
    for axes, (name, matrix, across, down) in zip(panels, matrices, strict=True):
        limit = np.quantile(np.abs(matrix), 0.99) or 1  # or a diagonal would hide all that was learned
        image = axes.imshow(matrix, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest")
        figure.colorbar(image, ax=axes, extend="both")
        axes.set(title=f"{name} ({matrix.size:,} entries)", xlabel=across, ylabel=down)
    if matrices[2][1].size < L.size * R.size:
        panels[2].set_title(f"L ⊗ Rᵀ ({L.size * R.size:,} entries):\nthe corners of its first blocks")
    return figure


def position_weights(layer: TwoDirectional, map_size: tuple[int, int]) -> Figure:
    """Each row of L, laid over the (H, W) positions of the feature map that it reads."""
    rows = to_host(layer.params["L"]).reshape(-1, *map_size)[:16]
    down = -(-len(rows) // 8)
    figure, panels = subplots(down, min(8, len(rows)), figsize=(12, 0.6 + 1.6 * down), squeeze=False)
    limit = np.abs(rows).max()
    for m, (axes, row) in enumerate(zip(panels.flat, rows, strict=False)):
        image = axes.imshow(row, cmap="RdBu_r", vmin=-limit, vmax=limit)
        axes.set(title=f"row {m}", xticks=[], yticks=[])
    for axes in panels.flat[len(rows):]:
        axes.set_axis_off()
    figure.colorbar(image, ax=panels, label="weight")
    figure.suptitle(f"L over the {map_size[0]}×{map_size[1]} positions of the feature map")
    return figure


def branch_features(
    model: OrthogonalCNN, x: SampleSet, labels: ArrayLike, classes: Sequence[str] | None = None
) -> Figure:
    """Each branch's feature vector for one sample of each class. Orthogonal branches are active in different places."""
    features, (present, firsts) = accelerated(model).features(x), np.unique(to_host(labels), return_index=True)
    figure, panels = subplots(1, len(present), figsize=(3.3 * len(present), 3.2), sharey=True, squeeze=False)
    for axes, label, sample in zip(panels[0], present, firsts, strict=True):
        for s, f in enumerate(features):
            width = 0.8 / len(features)
            axes.bar(np.arange(f.shape[1]) - 0.4 + (s + 0.5) * width, f[sample], width, label=f"branch {s + 1}")
        axes.set_title(f"a sample of class {label if classes is None else classes[label]}", parse_math=False)
        axes.set_xlabel("feature")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    panels[0, 0].set_ylabel("activation")
    panels[0, 0].legend()
    figure.suptitle(f"mean cosine between branches: {mean_cosine(features):.3f}")
    return figure


def class_mean_features(
    model: OrthogonalCNN, x: SampleSet, labels: ArrayLike, classes: Sequence[str] | None = None
) -> Figure:
    """Each class's mean feature vector, in a panel for each branch. It shows at most 12 classes, 200 samples each.

    On images it draws the features as maps, the first 8 of each branch.
    """
    model, labels = accelerated(model), to_host(labels)
    present = np.unique(labels)[:12]
    means = [[f.mean(axis=0) for f in model.features(x[np.flatnonzero(labels == j)[:200]])] for j in present]
    names = [str(j if classes is None else classes[j]) for j in present]
    if shapes := _map_shapes(model):
        return _feature_maps([np.reshape(f, (-1, *shape)) for *f, shape in zip(*means, shapes, strict=True)], names)
    count, limit = len(model.kernels), max(f.max() for row in means for f in row)
    figure, panels = subplots(
        -(-count // 2), 2, figsize=(10, (1.2 + 0.25 * len(present)) * -(-count // 2) + 0.3),
        squeeze=False,
    )
    for s, axes in enumerate(panels.flat[:count]):
        image = axes.imshow([row[s] for row in means], aspect="auto", vmin=0, vmax=limit, interpolation="nearest")
        axes.set(
            title=f"branch {s + 1}, kernel {'×'.join(map(str, model.kernels[s]))}", xlabel="feature", ylabel="class"
        )
        axes.set_yticks(range(len(present)), names, parse_math=False)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    for axes in panels.flat[count:]:
        axes.set_axis_off()
    figure.colorbar(image, ax=panels, label="mean activation")
    return figure


def _map_shapes(model: OrthogonalCNN) -> list[tuple[int, ...]]:
    """Each branch's (H, W, maps) ahead of its `Flatten`. Empty unless every branch ends so."""
    shapes, blank = [], np.zeros((1, *(model.input_shape or ())), np.float32)
    for branch in model["branches"].children.values():
        layers = list(branch.children.values())
        is_flattened = isinstance(branch, Sequential) and len(layers) > 1 and isinstance(layers[-1], Flatten)
        shapes.append(model.map_batches(Sequential(*layers[:-1]), blank).shape[1:] if is_flattened else ())
    return shapes if all(len(shape) == 3 for shape in shapes) else []


def _feature_maps(branches: list[np.ndarray], names: list[str]) -> Figure:
    """From (classes, H, W, maps) for each branch."""
    branches = [maps[..., :8] for maps in branches]
    counts, limit = [maps.shape[3] for maps in branches], max(np.quantile(maps, 0.999) for maps in branches) or 1
    size = (2 + 0.6 * len(names), 0.8 + 0.6 * sum(counts) + 0.3 * len(counts))
    figure, panels = subplots(len(branches), 1, figsize=size, height_ratios=counts)
    for s, (axes, maps) in enumerate(zip(panels, branches, strict=True)):
        framed = np.pad(maps, [(0, 0), (0, 1), (0, 1), (0, 0)], constant_values=np.nan)  # a gap between tiles
        tiles = framed.transpose(3, 1, 0, 2).reshape(counts[s] * framed.shape[1], -1)
        extent = (-0.5, len(names) - 0.5, counts[s] + 0.5, 0.5)
        image = axes.imshow(tiles, vmin=0, vmax=limit, extent=extent, interpolation="nearest")
        axes.set(title=f"branch {s + 1}", ylabel="map", yticks=range(1, counts[s] + 1), frame_on=False)
        axes.set_xticks(range(len(names)), names, parse_math=False, rotation=45 * (max(map(len, names)) > 5))
    panels[-1].set_xlabel("class")
    figure.colorbar(image, ax=panels, label="mean activation", shrink=0.5)
    return figure
