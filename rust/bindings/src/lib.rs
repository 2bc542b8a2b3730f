//! The private extension module `slicehouse._native`. `python/slicehouse/_native.pyi` mirrors it.

mod callbacks;
mod errors;
mod fleet;
mod outcome;
mod rows;
mod session;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const KEEP_FREED_MEMORY_MS: std::ffi::c_long = 10_000;

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    // A panic reaches the user as an InternalError, not as text on their terminal.
    if std::env::var_os("RUST_BACKTRACE").is_none() {
        std::panic::set_hook(Box::new(|_| {}));
    }
    // The next statement then reuses the last one's memory; faulting it in anew costs a third of a large aggregation.
    // SAFETY: it only stores a number in the allocator's options.
    unsafe { mimalloc::sys::mi_option_set_default(mimalloc::sys::mi_option_purge_delay, KEEP_FREED_MEMORY_MS) };
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<session::Session>()?;
    module.add_class::<session::Stream>()?;
    module.add_class::<session::Server>()?;
    module.add_class::<fleet::Worker>()?;
    module.add_class::<outcome::Outcome>()
}
