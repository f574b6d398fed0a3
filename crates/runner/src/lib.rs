//! Runs tests on a stack and reports them.
