"""The Two-Directional layer, Y = L X R, and the networks built on it."""
