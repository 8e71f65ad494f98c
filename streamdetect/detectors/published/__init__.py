"""The published methods, one file for each `type`."""
