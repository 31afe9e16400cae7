"""What every other package uses: errors, settings, files, seeds, devices and statistics."""
