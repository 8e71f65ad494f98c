"""Telling a stream's series apart, and keeping the state of each."""
