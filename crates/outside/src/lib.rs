//! The world outside a sandbox: policy, stubs, recordings and mail.
