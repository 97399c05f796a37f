"""The training loop and what stands beside it, metrics, and model files."""
