"""Running a task's own tests in a container. What their reward means is a matter for grading."""
