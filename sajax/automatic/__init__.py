"""The entry points that need no tuning: the adaptive method, a driver, and a final value."""
