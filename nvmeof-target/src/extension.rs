//! Vendor commands, log pages, features, identity fields and whole command sets.
//!
//! Give an [`Extension`] to a subsystem with
//! [`SubsystemConfig::with_extension`](crate::SubsystemConfig::with_extension), or to one disk with
//! [`Backend::extension`](crate::Backend::extension). [`Target::raise`](crate::Target::raise) tells
//! hosts of an event. The target keeps its extensions, so one that needs the target should hold a
//! [`Monitor`](crate::status::Monitor) or a `Weak`.
//!
//! A namespace whose disk has no extension pays one branch for each command.

#[doc(no_inline)]
pub use nvme_proto::event::AsyncEvent;
#[doc(inline)]
pub use nvmeof_backends::extension::*;
