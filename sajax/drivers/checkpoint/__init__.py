"""Saving work to a folder, and telling whose work it is."""
