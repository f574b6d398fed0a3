"""A small notes service, to have something real to test."""
