//! The keys of hosts: `[[host]]`.
