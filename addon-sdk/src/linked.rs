//! Constructors of the addons that are linked into this program.

use crate::Addon;

/// Builds an addon. A manifest names it by `init-ns` and `init-fn`. Register one with [`link!`](crate::link).
#[derive(Debug)]
pub struct Constructor {
    /// The manifest's `init-ns`.
    pub namespace: &'static str,
    /// The manifest's `init-fn`.
    pub function: &'static str,
    /// Builds a fresh addon.
    pub build: fn() -> Box<dyn Addon>,
}

inventory::collect!(Constructor);

impl Constructor {
    /// Every constructor in this program, in no particular order.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        inventory::iter::<Self>.into_iter()
    }
}

/// Registers a constructor under an `init-ns` and an `init-fn`, in every node that links this crate.
///
/// The linker drops a crate that nothing names, so the node's `main.rs` says `use your_crate as _;`.
#[macro_export]
macro_rules! link {
    ($namespace:literal, $function:literal, $build:expr) => {
        $crate::inventory::submit! {
            $crate::Constructor { namespace: $namespace, function: $function, build: || Box::new($build()) }
        }
    };
}

/// Writes a `main` that [`serve`](crate::serve)s an addon whose type is `Default`.
#[macro_export]
macro_rules! main {
    ($addon:ty) => {
        fn main() -> ::std::process::ExitCode {
            $crate::serve(<$addon as ::core::default::Default>::default)
        }
    };
}
