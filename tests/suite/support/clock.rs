//! Stops the library's clock for one thread, so that a test cannot miss a window of a few milliseconds.
//!
//! On Linux the library reads `CLOCK_BOOTTIME` through the C library's `clock_gettime`. A function of that
//! name in the program is called in its place, as that of `faketime` is.

use std::cell::Cell;
use std::ffi::c_void;
use std::mem;
use std::sync::LazyLock;

use libc::{CLOCK_BOOTTIME, RTLD_NEXT, c_int, clockid_t, timespec};

type ClockGettime = unsafe extern "C" fn(clockid_t, *mut timespec) -> c_int;

static SYSTEM: LazyLock<ClockGettime> = LazyLock::new(|| {
    // SAFETY: the C library has this function, and that is its type.
    unsafe {
        let function = libc::dlsym(RTLD_NEXT, c"clock_gettime".as_ptr());
        mem::transmute::<*mut c_void, ClockGettime>(function)
    }
});

thread_local!(static STOPPED_AT: Cell<Option<timespec>> = const { Cell::new(None) });

/// Runs `action`, during which the library sees no time pass on this thread. Its other threads see the
/// real time.
pub(crate) fn in_no_time<T>(action: impl FnOnce() -> T) -> T {
    let mut now = timespec::default();
    // SAFETY: `now` can be written.
    assert_eq!(unsafe { SYSTEM(CLOCK_BOOTTIME, &raw mut now) }, 0);
    STOPPED_AT.set(Some(now));
    let value = action();
    STOPPED_AT.set(None);
    value
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    match STOPPED_AT.get() {
        Some(stopped_at) if clock == CLOCK_BOOTTIME => {
            // SAFETY: the caller gives a place for the time.
            unsafe { time.write(stopped_at) };
            0
        }
        // SAFETY: these are the caller's own arguments.
        _ => unsafe { SYSTEM(clock, time) },
    }
}
