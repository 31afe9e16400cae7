"""`params.yaml`, checked and resolved, and the plans that hold each stage's part of it."""
