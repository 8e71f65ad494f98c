"""The HTTP and websocket service."""
