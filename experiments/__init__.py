"""One module for each claim. Run them from the checkout: `python -m experiments.<name>`."""
