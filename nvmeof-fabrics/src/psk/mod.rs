//! Pre-shared keys for TLS.
