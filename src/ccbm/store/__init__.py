"""A project folder: where each file lies, and how it is read and written."""

from ccbm.store.store import Store

__all__ = ["Store"]
