"""Which alerts a webhook or an Alertmanager gets, and in what form."""
