"""The schema of the books app."""
