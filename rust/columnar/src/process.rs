//! State that a forked child must not inherit: its threads are gone, and they may have held its locks.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::atomic::{AtomicPtr, Ordering};

/// A static value that each process makes anew on first use.
pub struct PerProcess<T> {
    made: AtomicPtr<(u32, T)>,
    make: fn() -> T,
    shared: PhantomData<T>,
}

impl<T> PerProcess<T> {
    pub const fn new(make: fn() -> T) -> Self {
        Self { made: AtomicPtr::new(std::ptr::null_mut()), make, shared: PhantomData }
    }
}

impl<T: Send> Deref for PerProcess<T> {
    type Target = T;

    fn deref(&self) -> &T {
        loop {
            let made = self.made.load(Ordering::Acquire);
            // SAFETY: the pointer is null or comes from `Box::into_raw` below, and is never freed.
            match unsafe { made.as_ref() } {
                Some((process, value)) if *process == std::process::id() => return value,
                _ => {
                    let own = Box::into_raw(Box::new((std::process::id(), (self.make)())));
                    // The loser of a race leaks its value, once.
                    let _ = self.made.compare_exchange(made, own, Ordering::AcqRel, Ordering::Acquire);
                }
            }
        }
    }
}
