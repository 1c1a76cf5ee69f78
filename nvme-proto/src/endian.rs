//! Integers and flags in the byte order of the wire.
//!
//! `zerocopy` has such integers too, but public fields of its types would tie every user to one
//! of its versions.

use core::fmt;
use core::marker::PhantomData;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

macro_rules! little_endian_integers {
    ($($name:ident($int:ident);)*) => {$(
        #[doc = concat!("A `", stringify!($int), "`, stored little-endian and with no alignment.")]
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        #[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
        #[derive(derive_more::Debug, derive_more::Display)]
        #[debug("{:?}", self.get())]
        #[display("{}", self.get())]
        #[repr(transparent)]
        pub struct $name([u8; size_of::<$int>()]);

        impl $name {
            /// Stores `value`.
            #[inline]
            pub const fn new(value: $int) -> Self {
                Self(value.to_le_bytes())
            }

            /// The value.
            #[inline]
            pub const fn get(self) -> $int {
                $int::from_le_bytes(self.0)
            }

            /// Replaces the value.
            #[inline]
            pub const fn set(&mut self, value: $int) {
                *self = Self::new(value);
            }
        }

        impl From<$int> for $name {
            #[inline]
            fn from(value: $int) -> Self {
                Self::new(value)
            }
        }

        impl From<$name> for $int {
            #[inline]
            fn from(stored: $name) -> Self {
                stored.get()
            }
        }

        #[cfg(feature = "serde")]
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                self.get().serialize(serializer)
            }
        }

        #[cfg(feature = "serde")]
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $int::deserialize(deserializer).map(Self::new)
            }
        }

        impl PartialEq<$int> for $name {
            #[inline]
            fn eq(&self, other: &$int) -> bool {
                self.get() == *other
            }
        }
    )*};
}

little_endian_integers! {
    Le16(u16);
    Le32(u32);
    Le64(u64);
    Le128(u128);
}

macro_rules! little_endian_flags {
    ($(#[$doc:meta])* $name:ident, $wire:ident, $bits:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        #[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        #[cfg_attr(feature = "serde", serde(transparent))]
        #[repr(transparent)]
        pub struct $name<F>($wire, PhantomData<F>);

        impl<F: bitflags::Flags<Bits = $bits>> $name<F> {
            /// The flags, unknown ones included.
            pub fn get(self) -> F {
                F::from_bits_retain(self.0.get())
            }

            /// Replaces the flags.
            pub fn set(&mut self, flags: F) {
                self.0.set(flags.bits());
            }

            /// Whether all of `flags` are set.
            pub fn contains(self, flags: F) -> bool {
                self.get().contains(flags)
            }
        }

        impl<F: bitflags::Flags<Bits = $bits>> From<F> for $name<F> {
            fn from(flags: F) -> Self {
                Self(flags.bits().into(), PhantomData)
            }
        }

        impl<F: bitflags::Flags<Bits = $bits> + Copy + fmt::Debug> fmt::Debug for $name<F> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.get().fmt(f)
            }
        }
    };
}

little_endian_flags! {
    /// The flags `F`, stored as two little-endian bytes.
    Flags16, Le16, u16
}

little_endian_flags! {
    /// The flags `F`, stored as four little-endian bytes.
    Flags32, Le32, u32
}
