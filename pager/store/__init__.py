"""Where datasets live: folders, buckets and commits."""
