//! Cached layers, packages and images.
