//! The nvmeof command: discover, identify and benchmark NVMe over Fabrics targets.
