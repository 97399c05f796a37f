"""The mean of a padded sentence's token and position embeddings. Token 0 is padding."""

import numpy as np


def embed(table, positions, tokens):
    real = (tokens != 0)[:, :, None]
    vectors = table[tokens] * np.sqrt(table.shape[1]) + positions
    lengths = real.sum(axis=1)
    return (vectors * real).sum(axis=1) / lengths, (table.shape, tokens, real, lengths)


def embed_backward(g, cache):
    shape, tokens, real, lengths = cache
    per_word = g / lengths
    spread = per_word[:, None, :] * real
    g_positions = spread.sum(axis=0)
    g_table = np.zeros(shape)
    np.add.at(g_table, tokens, spread)
    g_table *= np.sqrt(shape[1])
    return g_table, g_positions


rng = np.random.default_rng(16)
sentences = np.array([[3, 1, 3, 5, 0], [2, 3, 0, 0, 0], [4, 4, 1, 2, 5]])
CHECK = (embed, embed_backward, rng.normal(size=(6, 4)), rng.normal(size=(5, 4)), sentences)
SLIPS = [
    ("np.add.at(g_table, tokens, spread)", "g_table[tokens] += spread"),
    ("per_word = g / lengths", "per_word = g / tokens.shape[1]"),
    ("per_word[:, None, :] * real", "per_word[:, None, :] * np.ones(real.shape)"),
]
