"""Under `interval` or `align`: from records to the time buckets that are scored in their place."""
