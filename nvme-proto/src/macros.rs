//! The shapes that the specification's definitions take.

/// A fixed layout whose size is checked at compile time and whose default is all zeroes.
macro_rules! wire_struct {
    ($(#[$meta:meta])* pub struct $name:ident: $size:literal { $($fields:tt)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Unaligned)]
        #[derive(zerocopy::Immutable, zerocopy::KnownLayout)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        #[cfg_attr(feature = "serde", serde(default))]
        #[repr(C)]
        pub struct $name { $($fields)* }

        impl $name {
            /// The size on the wire, in bytes.
            pub const SIZE: usize = $size;
        }

        impl Default for $name {
            #[inline]
            fn default() -> Self {
                zerocopy::FromZeros::new_zeroed()
            }
        }

        #[cfg(feature = "arbitrary")]
        impl arbitrary::Arbitrary<'_> for $name {
            fn arbitrary(input: &mut arbitrary::Unstructured<'_>) -> arbitrary::Result<Self> {
                let mut layout = Self::default();
                input.fill_buffer(zerocopy::IntoBytes::as_mut_bytes(&mut layout))?;
                Ok(layout)
            }
        }

        const _: () = assert!(size_of::<$name>() == $size);
    };
}

/// Flags that keep unknown bits. Byte-wide ones sit directly in a layout; wider ones are wrapped
/// in `Flags16` or `Flags32`, which fix their byte order.
macro_rules! flags {
    ($(#[$meta:meta])* pub struct $name:ident: u8 { $($flags:tt)* }) => {
        flags! {
            @define
            $(#[$meta])*
            #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Unaligned)]
            #[derive(zerocopy::Immutable, zerocopy::KnownLayout)]
            $name: u8 { $($flags)* }
        }
    };
    ($(#[$meta:meta])* pub struct $name:ident: $bits:ident { $($flags:tt)* }) => {
        flags! { @define $(#[$meta])* $name: $bits { $($flags)* } }
    };
    (@define $(#[$meta:meta])* $name:ident: $bits:ident { $($flags:tt)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        #[repr(transparent)]
        pub struct $name($bits);

        bitflags::bitflags! {
            impl $name: $bits { $($flags)* }
        }

        impl core::fmt::Debug for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.write_str(concat!(stringify!($name), "("))?;
                bitflags::parser::to_writer(self, &mut *f)?;
                f.write_str(")")
            }
        }
    };
}

/// An open set of code points: a newtype with named constants, which keeps other values. `Debug`
/// shows a constant's name. If each constant is followed by a text, `Display` shows that.
///
/// Exported only for `nvmeof-fabrics` and `nvmeof-discovery`. It is no part of the API.
#[doc(hidden)]
#[macro_export]
macro_rules! code_points {
    ($(#[$meta:meta])* pub struct $name:ident: $int:ident {
        $($(#[$doc:meta])* $point:ident = $value:literal,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $int);

        impl $name {
            $($(#[$doc])* pub const $point: Self = Self($value);)*
        }

        impl ::core::fmt::Debug for $name {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                match self.0 {
                    $($value => f.write_str(stringify!($point)),)*
                    other => write!(f, "{}({other:#04x})", stringify!($name)),
                }
            }
        }
    };
    ($(#[$meta:meta])* pub struct $name:ident: $int:ident {
        $($(#[$doc:meta])* $point:ident = $value:literal => $text:literal,)*
    }) => {
        $crate::code_points! {
            $(#[$meta])* pub struct $name: $int { $($(#[$doc])* $point = $value,)* }
        }

        impl ::core::fmt::Display for $name {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                match self.0 {
                    $($value => f.pad($text),)*
                    other => write!(f, "unknown ({other:#x})"),
                }
            }
        }
    };
}

/// Lets a run of bits hold each of these newtypes of an integer.
macro_rules! newtype_fields {
    ($($name:ident),*) => {$(
        impl crate::bits::Field for $name {
            #[inline]
            fn from_field(bits: u64) -> Self {
                Self(crate::bits::Field::from_field(bits))
            }

            #[inline]
            fn into_field(self) -> u64 {
                self.0.into()
            }
        }
    )*};
}

/// One-byte [`code_points`] that can sit in a layout, or in a run of bits.
macro_rules! code_field {
    ($(#[$meta:meta])* pub struct $name:ident { $($points:tt)* }) => {
        code_points! {
            $(#[$meta])*
            #[derive(Default, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Unaligned)]
            #[derive(zerocopy::Immutable, zerocopy::KnownLayout)]
            #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
            #[repr(transparent)]
            pub struct $name: u8 { $($points)* }
        }

        newtype_fields!($name);
    };
}

/// An integer divided into fields, each given as `getter, builder: type = lowest..=highest`.
macro_rules! bit_fields {
    ($(#[$meta:meta])* pub struct $name:ident: $bits:ident {
        $($(#[$doc:meta])* $get:ident, $with:ident: $type:ty = $low:literal..=$high:literal,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        pub struct $name(pub $bits);

        impl $name {$(
            $(#[$doc])*
            pub fn $get(self) -> $type {
                crate::bits::extract(self.0, $low..=$high)
            }

            #[doc = concat!("Replaces [`", stringify!($get), "`](Self::", stringify!($get), ").")]
            /// Bits that do not fit the field are dropped.
            #[must_use]
            pub fn $with(self, value: $type) -> Self {
                Self(crate::bits::replace(self.0.into(), $low..=$high, value) as $bits)
            }
        )*}

        impl core::fmt::Debug for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.debug_struct(stringify!($name))$(.field(stringify!($get), &self.$get()))*.finish()
            }
        }
    };
}

/// Lets a [`command`] hold an enum, whose discriminants are its codes. Other codes are reserved.
macro_rules! enum_field {
    ($name:ident: $($variant:ident),*) => {
        impl crate::bits::CheckedField for $name {
            fn from_bits(bits: u64) -> Option<Self> {
                [$(Self::$variant),*].into_iter().find(|&variant| variant as u64 == bits)
            }

            fn into_bits(self) -> u64 {
                self as u64
            }
        }
    };
}
