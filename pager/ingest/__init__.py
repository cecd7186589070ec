"""Files of other formats as fields: which members, of what type, and where they are cached."""
