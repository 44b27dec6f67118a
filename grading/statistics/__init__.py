"""Statistics with the task as the sampling unit. numpy and scipy load slowly, so functions import them on use."""
