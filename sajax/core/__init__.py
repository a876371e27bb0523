"""Types, observers, status, validation, bounds, masks, precision and pytrees."""
