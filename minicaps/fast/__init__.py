"""Fast subclasses of the plain layers. `accelerated` puts them in, by the rule in docs/architecture.md."""
