"""One picture of what each method has learned."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from minicaps.backend import to_host
from minicaps.capsules.capsnet import CapsNet
from minicaps.orthogonal.loss import mean_cosine
from minicaps.orthogonal.network import OrthogonalCNN
from minicaps.two_directional.layer import TwoDirectional


def reconstructions(model: CapsNet, x: Any, count: int = 10) -> Figure:
    """The first images, and under each what the decoder draws from its longest capsule."""
    images = to_host(x[:count])
    names = model.metadata.get("classes", range(model.classes))
    figure, panels = plt.subplots(2, len(images), figsize=(0.6 + len(images), 2.5), layout="constrained", squeeze=False)
    for row, label, pictures in zip(panels, ("input", "redrawn"), (images, model.reconstruct(images)), strict=True):
        for axes, picture in zip(row, pictures.clip(0, 1), strict=True):
            axes.imshow(picture if picture.shape[2] == 3 else picture.mean(axis=2), cmap="gray", vmin=0, vmax=1)
            axes.set(xticks=[], yticks=[])
        row[0].set_ylabel(label)
    for axes, predicted in zip(panels[1], model.predict(images), strict=True):
        axes.set_xlabel(str(names[predicted]), parse_math=False)
    figure.supxlabel("predicted class", fontsize="medium")
    return figure


def two_directional_weights(layer: TwoDirectional) -> Figure:
    """L and R, and the dense weight L ⊗ Rᵀ that they stand for."""
    L, R = to_host(layer.params["L"]), to_host(layer.params["R"])
    matrices = [("L", L, "input row", "output row"), ("R", R, "output column", "input column")]
    if L.size * R.size <= 4_000_000:
        matrices.append(("L ⊗ Rᵀ", np.kron(L, R.T), "input entry", "output entry"))
    figure, panels = plt.subplots(1, len(matrices), figsize=(3.8 * len(matrices), 3.3), layout="constrained")
    for axes, (name, matrix, across, down) in zip(panels, matrices, strict=True):
        limit = np.abs(matrix).max()
        figure.colorbar(axes.imshow(matrix, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto"), ax=axes)
        axes.set(title=f"{name} ({matrix.size:,} entries)", xlabel=across, ylabel=down)
    return figure


def branch_features(model: OrthogonalCNN, x: Any, labels: Any, classes: Sequence[str] | None = None) -> Figure:
    """Each branch's feature vector for one sample of each class. Orthogonal branches are active in different places."""
    features, (present, firsts) = model.features(x), np.unique(to_host(labels), return_index=True)
    figure, panels = plt.subplots(
        1, len(present), figsize=(3.3 * len(present), 3.2), sharey=True, layout="constrained", squeeze=False
    )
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
