//! Short programs on the public API.
