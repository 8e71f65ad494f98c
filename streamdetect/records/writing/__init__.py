"""Records on their way out: as JSON, as Arrow, or in a file."""
