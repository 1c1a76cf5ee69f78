//! Declaring a command by where its fields are.

/// The meaning of a command, with the `parse` and `emit` that follow from where its fields are.
///
/// A field is at `cdw(dword, lowest..=highest)`, and may run on into the next dword. If the wire has
/// another unit, two functions follow that convert from it and to it. Before it reads any field,
/// `parse` calls the function that the command is `checked by`.
macro_rules! command {
    ($(#[$meta:meta])* pub struct $name:ident {$(
        $(#[$doc:meta])*
        pub $field:ident: $type:ty = cdw($dword:literal, $bits:expr $(, $from:ident, $to:ident)?),
    )*} $(checked by $check:ident)?) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$doc])* pub $field: $type,)*
        }

        impl $name {
            pub(crate) fn parse(entry: &crate::SubmissionEntry) -> Result<Self, crate::CommandError> {
                $($check(entry)?;)?
                Ok(Self { $($field: $($from)?(entry.field($dword, $bits)?),)* })
            }

            pub(crate) fn emit(&self, opcode: crate::Opcode) -> crate::SubmissionEntry {
                let mut entry = crate::SubmissionEntry::new(opcode);
                $(entry.set_field($dword, $bits, $($to)?(self.$field));)*
                entry
            }
        }
    };
}
