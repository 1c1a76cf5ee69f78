//! A central discovery controller.
