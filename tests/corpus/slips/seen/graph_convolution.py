"""A graph convolution on a directed graph with learned edge weights, normalised by each node's degree."""

import numpy as np

import minicaps as mc


class GraphConv(mc.Layer):
    def __init__(self, edges, theta):
        self.params = {"edges": edges, "theta": theta}

    def forward(self, feats):
        adj = self.params["edges"] + np.eye(len(feats))
        deg = adj.sum(axis=1, keepdims=True)
        walk = adj / deg
        support = feats @ self.params["theta"]
        agg = walk @ support
        return np.where(agg > 0, agg, 0.2 * agg), (feats, deg, walk, support, agg)

    def backward(self, g, cache):
        feats, deg, walk, support, agg = cache
        g = np.where(agg > 0, g, 0.2 * g)
        g_walk = g @ support.T
        g_deg = -np.sum(g_walk * walk, axis=1, keepdims=True) / deg
        g_edges = g_walk / deg + g_deg
        g = walk.T @ g
        g_theta = feats.T @ g
        g = g @ self.params["theta"].T
        return g, {"edges": g_edges, "theta": g_theta}


rng = np.random.default_rng(28)
CHECK = (GraphConv(rng.random((5, 5)) ** 2, rng.normal(size=(3, 4))), rng.normal(size=(5, 3)))
SLIPS = [
    ("g = walk.T @ g", "g = walk @ g"),
    ("np.where(agg > 0, g, 0.2 * g)", "np.where(g > 0, g, 0.2 * g)"),
    ("g_walk / deg + g_deg", "g_walk / deg + g_deg.T"),
]
