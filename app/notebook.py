"""Score a data frame with a stored model, from a notebook or a script."""

from app.services.offline_scoring.data_frames import StoredModel, load

__all__ = ["StoredModel", "load"]
