"""Run a task's own tests in a container. The `grading` package turns their results into a score."""
