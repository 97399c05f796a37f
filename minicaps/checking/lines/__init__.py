"""The search for the wrong line of a backward pass. See docs/gradcheck.md, and start at search.py."""
