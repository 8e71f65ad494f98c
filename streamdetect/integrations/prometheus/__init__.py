"""From the bytes of a remote write to records."""
