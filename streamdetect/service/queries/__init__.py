"""Long questions about a stream's stored records, which change nothing."""
