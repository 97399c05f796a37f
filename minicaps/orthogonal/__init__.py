"""Convolutional networks whose branches learn orthogonal features."""
