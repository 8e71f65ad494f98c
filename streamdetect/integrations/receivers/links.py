"""Addresses in the dashboard."""

from streamdetect.alerts import Alert


def incident_url(public_url: str, alert: Alert) -> str:
    return f"{public_url}/#incident={alert['incident']}"
