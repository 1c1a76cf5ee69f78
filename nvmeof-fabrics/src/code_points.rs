//! Open sets of code points.

/// Declares an open set of code points: a newtype with named constants, which keeps other values.
/// Exported for `nvmeof-discovery` only; it is no part of the API.
#[doc(hidden)]
#[macro_export]
macro_rules! code_points {
    (
        $(#[$meta:meta])*
        $name:ident($int:ty) { $($(#[$doc:meta])* $constant:ident = $value:literal, $text:literal;)* }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $int);

        impl $name {
            $($(#[$doc])* pub const $constant: Self = Self($value);)*
        }

        impl ::core::fmt::Display for $name {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                match self.0 {
                    $($value => f.pad($text),)*
                    other => ::core::write!(f, "unknown ({other:#x})"),
                }
            }
        }

        impl ::core::fmt::Debug for $name {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                ::core::fmt::Display::fmt(self, f)
            }
        }
    };
}
