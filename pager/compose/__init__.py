"""Datasets that are made of other datasets, and copy nothing."""
