"""What the dashboard and the report share: a history thinned for drawing, and in `web/` the code that draws it."""
