"""The gradient checker, its diagnosis of a failure, and `trace`. docs/gradcheck.md explains the method."""
