"""Running a pipeline over a stream's log again, with its settings changes and feedback."""
