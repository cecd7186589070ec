"""Decodes a bytes field to a batch of pictures, for `Loader(decode=)`."""
