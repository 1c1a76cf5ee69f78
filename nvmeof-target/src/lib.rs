//! An NVMe over Fabrics target to embed.
