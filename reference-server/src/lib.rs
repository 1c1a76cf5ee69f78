//! An NVMe over Fabrics target and discovery controller.
