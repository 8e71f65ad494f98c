"""The HTTP and websocket interface: access, bodies, routes and the dashboard."""
