"""These helpers know nothing of slides: files, hashing, names, logging, privacy, settings and S3."""
