//! The randomness that `std` and tokio draw on.

use std::{
    slice,
    sync::atomic::{AtomicU64, Ordering},
};

use rand::{Rng, SeedableRng, rngs::StdRng};

static SEED: AtomicU64 = AtomicU64::new(0);

/// Before the first `HashMap` is made.
pub fn seed_with(seed: u64) {
    SEED.store(seed, Ordering::Relaxed);
}

/// In the place of libc's. Every call gets the same bytes, so it does not matter which thread asks first.
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(into: *mut u8, length: usize, _flags: libc::c_uint) -> isize {
    if length > 0 {
        // SAFETY: the caller gives a place for `length` bytes, and they are initialised before they are borrowed.
        let bytes = unsafe {
            into.write_bytes(0, length);
            slice::from_raw_parts_mut(into, length)
        };
        StdRng::seed_from_u64(SEED.load(Ordering::Relaxed)).fill_bytes(bytes);
    }
    length.cast_signed()
}
