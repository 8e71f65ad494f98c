"""The report: one HTML page on a file, which needs no server and no network."""
