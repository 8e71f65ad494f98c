"""One stream in the service, from its queue of requests to its commits."""
