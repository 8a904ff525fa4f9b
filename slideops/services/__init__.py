"""MLflow, Prefect, Ray and S3 are started, found and spoken to here. Start at `registry.py` or `cluster.py`."""
