"""Accuracy per observation with no tuning: `minimize` against other libraries."""
