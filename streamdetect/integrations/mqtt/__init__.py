"""From MQTT topics and payloads to records."""
