"""Statistics in which the task is the sampling unit. numpy and scipy are slow to import, so each use does it."""
