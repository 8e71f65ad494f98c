"""Fixed limits on input. Those that an operator can change are in `settings.server`."""

MAX_FIELDS = 1_000
MAX_TABLE_FIELDS = 200_000  # in a table for whole-table analysis, such as a matrix of genes
MAX_UNPACKED_BYTES = 2**30  # of an uploaded file after decompression
MAX_WHOLE_BYTES = 256 * 2**20  # of what must be in memory all at once, such as Arrow data after decompression
MAX_RECORD_BYTES = 2 * 2**20  # of one record's text in a request
MAX_NESTING = 16
MAX_NAME_LENGTH = 256
MAX_KEY_LENGTH = 2_048
MAX_CELLS = 100_000_000  # records times fields in one request, since sparse JSON is small until it becomes columns
MAX_SCORES = 1_000_000  # records times detectors in one reply
MAX_ALERTS = 250_000  # of one request, since they are all committed at once
MAX_WINDOW = 1_000_000
MAX_DETECTORS = 16
MAX_KEY_STATE_BYTES = 256 * 2**20
MAX_KEYS = 1_000_000
