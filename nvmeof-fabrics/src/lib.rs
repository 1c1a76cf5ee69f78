//! NVMe over Fabrics commands and the wire formats of its transports.
