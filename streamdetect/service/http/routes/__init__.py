"""The routes, a subject to a file. The app includes the `router` of each."""
