"""Small pieces that every layer uses: errors, limits, paths, locks, text, pictures, JSON values and task groups."""
