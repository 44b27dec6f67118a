"""Small pieces that every layer uses: errors, file trees, text, JSON values and task groups."""
