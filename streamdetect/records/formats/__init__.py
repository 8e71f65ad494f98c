"""JSON, CSV, Arrow, workbooks and data frames, each read into columns."""
