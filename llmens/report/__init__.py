"""Statistics, tables, figures, the page and the video."""
