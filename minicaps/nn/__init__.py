"""General parts: the layer contract, containers, layers, losses and optimisers."""
