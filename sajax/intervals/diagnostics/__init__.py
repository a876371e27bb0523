"""The checks that decide whether an interval can be trusted."""
