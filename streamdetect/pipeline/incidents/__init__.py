"""From a detector's findings to incidents and their alerts."""
