"""The work of `lanewise run`: one `RunJob`, done for each sample by threads here or by a Dask cluster."""
