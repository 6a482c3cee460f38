"""Fits the judge's weights on a corpus of real runs, and measures them."""
