//! Binding the functions of C libraries that are loaded at run time.

/// Declares `Library`, which has a pointer to each function, in a crate that has `libloading`.
///
/// `Library::resolve` takes the loaded libraries, and fails with the name of a missing function.
#[doc(hidden)]
#[macro_export]
macro_rules! library_functions {
    ($($library:ident { $(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)* })*) => {
        /// The functions of the libraries, which are never unloaded.
        pub(crate) struct Library {
            $($(pub(super) $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*)*
            _loaded: Vec<libloading::Library>,
        }

        impl Library {
            fn resolve($($library: libloading::Library),*) -> Result<Self, &'static str> {
                Ok(Self {
                    // SAFETY: the type is the one in the C header, and `_loaded` keeps the code.
                    $($($name: *unsafe { $library.get(stringify!($name)) }
                        .map_err(|_| stringify!($name))?,)*)*
                    _loaded: vec![$($library),*],
                })
            }
        }
    };
}
