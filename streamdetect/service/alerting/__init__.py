"""Getting stored alerts to subscribers, webhooks and Alertmanagers."""
