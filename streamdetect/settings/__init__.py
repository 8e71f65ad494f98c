"""What users can set, for a stream and for the server."""

from streamdetect.settings.stream import StreamSettings

__all__ = ["StreamSettings"]
