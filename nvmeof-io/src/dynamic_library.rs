//! Binding the functions of C libraries that are loaded at run time.

/// Declares `Library`, with a pointer to each function of C libraries that are loaded at run time,
/// so that a program builds and starts without them. The calling crate must depend on `libloading`.
///
/// `Library::resolve` takes the loaded libraries, and fails with the name of a missing function.
///
/// ```
/// nvmeof_io::dynamic_library! {
///     math { fn cbrt(f64) -> f64; }
/// }
///
/// // SAFETY: loading libm has no side effects.
/// let library = Library::resolve(unsafe { libloading::Library::new("libm.so.6") }?)?;
/// // SAFETY: the declaration agrees with `math.h`.
/// assert_eq!(unsafe { (library.cbrt)(8.0) }, 2.0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[macro_export]
macro_rules! dynamic_library {
    ($($library:ident { $(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)* })*) => {
        /// The functions of the libraries, which are never unloaded.
        pub(crate) struct Library {
            $($(pub(crate) $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*)*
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
