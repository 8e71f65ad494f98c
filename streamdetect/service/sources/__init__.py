"""Records that come by another protocol than a POST of records."""
