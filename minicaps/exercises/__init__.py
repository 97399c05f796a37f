"""Graded exercises: their texts in sheets.toml, and the grader. See docs/exercises.md."""
