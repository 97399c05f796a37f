"""A small VAE's negative evidence bound, with the noise held fixed."""

import numpy as np

rng = np.random.default_rng(23)
NOISE, PIXELS = rng.normal(size=(4, 2)), rng.random((4, 6))


def elbo(h, W_mu, W_logvar, W_dec):
    mu = h @ W_mu
    logvar = h @ W_logvar
    sigma = np.exp(0.5 * logvar)
    z = mu + sigma * NOISE
    recon = 1 / (1 + np.exp(-z @ W_dec))
    bce = -np.sum(PIXELS * np.log(recon) + (1 - PIXELS) * np.log(1 - recon))
    kl = 0.5 * np.sum(np.exp(logvar) + mu**2 - 1 - logvar)
    return (bce + kl) / len(h), (h, W_mu, W_logvar, W_dec, mu, logvar, sigma, z, recon)


def elbo_backward(d_loss, cache):
    h, W_mu, W_logvar, W_dec, mu, logvar, sigma, z, recon = cache
    each = d_loss / len(h)
    d_logits = each * (recon - PIXELS)
    d_W_dec = z.T @ d_logits
    d_z = d_logits @ W_dec.T
    # through the sample
    d_mu = d_z.copy()
    d_logvar = d_z * NOISE * 0.5 * sigma
    # through the KL term
    d_mu += each * mu
    d_logvar += each * 0.5 * (np.exp(logvar) - 1)
    d_h = (
        d_mu @ W_mu.T
        + d_logvar @ W_logvar.T
    )
    return d_h, h.T @ d_mu, h.T @ d_logvar, d_W_dec


CHECK = (elbo, elbo_backward, *(rng.normal(0, 0.6, s) for s in [(4, 5), (5, 2), (5, 2), (2, 6)]))
SLIPS = [
    ("each * (recon - PIXELS)", "each * (recon - PIXELS) * recon * (1 - recon)"),
    ("NOISE * 0.5 * sigma", "NOISE * 0.5 * np.exp(logvar)"),
    ("d_mu += each * mu", "d_mu += each * 2 * mu"),
]
