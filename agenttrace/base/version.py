"""The release. A store, a bundle and a report each record it."""

__version__ = "0.2.0"
