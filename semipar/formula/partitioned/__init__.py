"""A formula bound to a Dask frame, which is read a partition at a time and never collected."""
