"""The SQLite store: each stream's log, its checkpoints, and the alerts."""
