"""What acting needs: networks, checkpoints and readers for other tools' files."""
