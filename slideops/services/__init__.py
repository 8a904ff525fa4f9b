"""MLflow, Prefect and Ray are started, found and spoken to here. Start at `registry.py` or `cluster.py`."""
