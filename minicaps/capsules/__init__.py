"""Capsule networks with dynamic routing."""
