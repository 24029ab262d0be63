"""The work of `lanewise run`: one `Job`, done for each sample by threads here or by a Dask cluster."""
