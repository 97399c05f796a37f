"""Running a causal network on new tokens alone. The keys and values of earlier tokens never change, so they are kept.

Explained in tutorials/19_transformer.py.
"""

from minicaps.backend import Array, array_module
from minicaps.nn.activations import Identity, LeakyReLU, ReLU, Sigmoid
from minicaps.nn.containers import Residual, Sequential
from minicaps.nn.dense import Dense
from minicaps.nn.dropout import Dropout
from minicaps.nn.layer import Layer, plain_of
from minicaps.nn.normalization import BatchNorm
from minicaps.sequences.activations import GELU, Tanh
from minicaps.sequences.attention import Attention
from minicaps.sequences.embedding import Embedding, Positions
from minicaps.sequences.layer_norm import LayerNorm

_TOKEN_BY_TOKEN = {Embedding, LayerNorm, BatchNorm, Dense, Dropout, Identity, GELU, ReLU, LeakyReLU, Sigmoid, Tanh}


def can_continue(network: Layer) -> bool:
    """Any other layer may look at earlier tokens in a way of its own."""
    kinds = _TOKEN_BY_TOKEN | {Sequential, Residual, Positions, Attention}
    parts = [plain_of(part) for _, part in network.walk()]
    return all(type(p) in kinds and "forward" not in vars(p) and getattr(p, "causal", True) for p in parts)


def continued(layer: Layer, x: Array, new: slice, kept: dict[str, Array], path: str = "") -> Array:
    """The output for the `new` steps. `kept` holds each attention's earlier keys and values, and gains these."""
    def remember(K: Array, V: Array) -> Array:
        xp, (B, H, _, D) = array_module(K), K.shape
        if path not in kept or kept[path].shape[3] < new.stop:  # room for as many again, so they are seldom copied
            room = xp.empty((2, B, H, 2 * new.stop - new.start, D), K.dtype)
            kept[path] = xp.concatenate([kept[path][..., :new.start, :], room], axis=3) if path in kept else room
        kept[path][0, :, :, new], kept[path][1, :, :, new] = K, V
        return kept[path][..., :new.stop, :]

    layer = plain_of(layer)  # as quick as a fast one, on a single token
    if isinstance(layer, Attention):
        return layer.forward(x, remember=remember)[0]
    if isinstance(layer, Positions):
        return layer.forward(x, start=new.start)[0]
    if isinstance(layer, Residual):
        body, shortcut = (continued(part, x, new, kept, f"{path}.{name}") for name, part in layer.children.items())
        return body + shortcut
    if isinstance(layer, Sequential):
        for name, part in layer.children.items():
            x = continued(part, x, new, kept, f"{path}.{name}")
        return x
    return layer.forward(x)[0]
