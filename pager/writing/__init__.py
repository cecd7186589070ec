"""From the batches that a writer is given to data files."""
