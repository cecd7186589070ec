"""Whole jobs: a model's step, its data, and the feeds that bring the one to the other."""
