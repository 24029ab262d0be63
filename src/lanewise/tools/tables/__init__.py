"""The table that `lanewise run` writes as results arrive, and goes on with after a kill."""
