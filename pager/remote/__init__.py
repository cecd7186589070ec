"""Objects behind URLs: clients, retries, a cache on the local disk, and Zarr stores."""

REQUESTS = 32  # that one reader has on their way; REQUEST_THREADS in spans.h
