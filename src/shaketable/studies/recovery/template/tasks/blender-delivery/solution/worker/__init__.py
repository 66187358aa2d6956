"""The oracle, as modules. bundle.py joins them into one script."""
