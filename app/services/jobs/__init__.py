"""The training job queue and its leases."""
