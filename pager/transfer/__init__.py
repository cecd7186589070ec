"""Moving blocks from files into an arena. Nothing here knows where a block comes from."""
