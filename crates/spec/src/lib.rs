//! Configuration, test files and the matcher, as plain data.
