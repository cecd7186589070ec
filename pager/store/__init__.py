"""Datasets in gpu-pager's own format: their folders, and reading and writing their files."""
