"""A two-layer ReLU network with its softmax loss and weight decay."""

import numpy as np

REG = 0.1


def loss(X, W1, b1, W2, b2, y):
    hidden = np.maximum(0, X.dot(W1) + b1)
    scores = hidden.dot(W2) + b2
    probs = np.exp(scores - scores.max(axis=1, keepdims=True))
    probs /= probs.sum(axis=1, keepdims=True)
    data_loss = -np.log(probs[np.arange(len(y)), y]).mean()
    reg_loss = REG * (np.sum(W1 * W1) + np.sum(W2 * W2))
    return data_loss + reg_loss, (X, W1, W2, y, hidden, probs)


def gradients(dloss, cache):
    X, W1, W2, y, hidden, probs = cache
    num_examples = X.shape[0]
    dscores = probs.copy()
    dscores[np.arange(num_examples), y] -= 1
    dscores *= dloss / num_examples
    dW2 = hidden.T.dot(dscores)
    db2 = dscores.sum(axis=0)
    dhidden = dscores.dot(W2.T)
    dhidden[hidden <= 0] = 0
    dW1 = X.T.dot(dhidden)
    db1 = dhidden.sum(axis=0)
    dW2 += 2 * REG * W2 * dloss
    dW1 += 2 * REG * W1 * dloss
    return dhidden.dot(W1.T), dW1, db1, dW2, db2


rng = np.random.default_rng(11)
CHECK = (loss, gradients, *(rng.normal(0, 0.7, s) for s in [(5, 4), (4, 6), 6, (6, 3), 3]), np.array([0, 2, 1, 1, 2]))
SLIPS = [
    ("dhidden[hidden <= 0] = 0", "dhidden[hidden < 0] = 0"),
    ("dscores[np.arange(num_examples), y] -= 1", "dscores[:, y] -= 1"),
    ("db2 = dscores.sum(axis=0)", "db2 = dscores.mean(axis=0)"),
]
