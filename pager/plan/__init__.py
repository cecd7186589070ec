"""From rows of a dataset to blocks: what to read for them, and where each row will lie."""
