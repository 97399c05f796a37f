"""GPT-2's form: Radford and others, Language Models are Unsupervised Multitask Learners (2019)."""

import numpy as np
from numpy.typing import ArrayLike

from minicaps.backend import Array, to_host
from minicaps.nn.activations import Softmax
from minicaps.nn.batches import admitted
from minicaps.nn.checks import check_tokens, whole, within
from minicaps.nn.containers import Residual, Sequential
from minicaps.nn.dense import Dense
from minicaps.nn.layer import Layer, evaluating, plain_of
from minicaps.nn.losses import CrossEntropy
from minicaps.nn.model import Model
from minicaps.nn.random import Seed, generator, normal
from minicaps.nn.settings import OfParts
from minicaps.sequences.activations import GELU
from minicaps.sequences.attention import Attention
from minicaps.sequences.continuing import can_continue, continued
from minicaps.sequences.embedding import Embedding, Positions
from minicaps.sequences.layer_norm import LayerNorm

_DEVIATION = 0.02  # of every matrix at the start, as in GPT-2


class Transformer(Model):
    """Tokens (B, T) -> logits (B, T, symbols) for the symbol after each. Derived in tutorials/19_transformer.py.

    T is at most `length`. The labels are (B, T), and loss and accuracy are per token. The output's weight is the
    embedding's table, transposed. It is made of layers, and so needs no backward pass of its own.
    """

    symbols, width = OfParts[int](at=("embedding",)), OfParts[int](at=("embedding",))
    length = OfParts[int](at=("positions",))
    _fixed = ("symbols", "length", "width", "heads", "depth")

    def __init__(
        self, symbols: int, length: int, width: int, heads: int, depth: int, *, method: str = "auto", seed: Seed = 0
    ) -> None:
        self.symbols, self.length, self.width, self.heads = symbols, length, width, heads
        self.depth, rng = whole("depth", depth), generator(seed)
        network = Sequential(
            embedding=Embedding(symbols, width, seed=rng),
            positions=Positions(length, width, seed=rng),
            blocks=Sequential(*(_block(width, heads, rng) for _ in range(depth))),
            norm=LayerNorm(width),
            output=Dense(width, symbols, bias=False, seed=rng),
        )
        network["output"].params["W"] = network["embedding"].params["W"].T
        for name, array in network.params.items():
            if name.endswith(".W"):
                share = (2 * depth) ** -0.5 if name.endswith(("mix.W", "down.W")) else 1  # 2 depth branches add up
                array[...] = normal(rng, array.shape, _DEVIATION * share)
        super().__init__(network, CrossEntropy(), method=method)

    def generate(self, prompt: ArrayLike, count: int, temperature: float = 1.0, seed: Seed = None) -> np.ndarray:
        """The tokens of `prompt`, followed by `count` more. Each is drawn from softmax(logits / temperature).

        A temperature of 0 takes the likeliest. Only the last `length` tokens are seen. Without a `seed`, each
        call draws fresh random numbers.
        """
        tokens, rng = to_host(prompt), np.random.default_rng(seed)
        if tokens.size:
            check_tokens(tokens[None], self.symbols)
        if tokens.ndim != 1 or not len(tokens):
            raise ValueError(f"the prompt must be one row of at least one token, got shape {tokens.shape}")
        tokens, temperature = tokens.astype(np.int64), within("temperature", temperature, 0)
        plain, done, kept = plain_of(self), 0, dict[str, Array]()
        network = Sequential(**plain._chain())
        keeps = can_continue(network) and getattr(plain.forward, "__func__", None) is Model.forward
        for _ in range(whole("count", count, 0)):
            if keeps and len(tokens) <= self.length:
                with evaluating():
                    y = continued(network, admitted(plain, tokens[None, done:]), slice(done, len(tokens)), kept)
                z, done = to_host(y[0, -1]).astype(np.float64), len(tokens)
            else:  # past `length`, every token moves to another position
                z = self.map_batches(lambda seen: self(seen)[:, -1], tokens[None, -self.length:])[0].astype(np.float64)
            tokens = np.append(tokens, rng.choice(len(z), p=Softmax()(z / temperature)) if temperature else z.argmax())
        return tokens


def _block(width: int, heads: int, rng: np.random.Generator) -> Layer:
    """Steps exchange what they know, and then each is worked on alone."""
    attend = Sequential(norm=LayerNorm(width), attention=Attention(width, heads, causal=True, seed=rng))
    up, down = Dense(width, 4 * width, seed=rng), Dense(4 * width, width, seed=rng)
    mlp = Sequential(norm=LayerNorm(width), up=up, gelu=GELU(), down=down)
    return Sequential(attend=Residual(attend), mlp=Residual(mlp))
