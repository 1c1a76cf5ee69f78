//! NVMe over Fabrics discovery log pages.
