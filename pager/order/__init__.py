"""Which rows come when: views, shuffles, ranks and resuming, as arithmetic that needs no file."""
