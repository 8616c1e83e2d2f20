//! Calls the program's subscriber or recorder on the caller's thread, where a span must be made.
//!
//! That code may panic, and may itself take a lock. The usual subscriber panics when it is called
//! after its own thread-locals have been destroyed, as a thread ends or in `exit`. Such a panic is
//! caught, but it would still be printed, and with `panic = "abort"` be fatal. So calls are left out
//! once the thread is known to be ending.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

/// Whether this thread may call the program's code.
#[derive(Clone, Copy, PartialEq)]
enum ObserverState {
    Ready,
    /// A lock that the subscriber takes would call the subscriber again, without end.
    InCall,
    ThreadIsEnding,
}

/// Is dropped when its thread ends.
struct ObserverEnd;

thread_local! {
    static STATE: Cell<ObserverState> = const { Cell::new(ObserverState::Ready) };
    static END: ObserverEnd = const { ObserverEnd };
}

/// Gives `None` if `action` has panicked, or was left out.
pub(crate) fn call<T>(action: impl FnOnce() -> T) -> Option<T> {
    if STATE.get() != ObserverState::Ready {
        return None;
    }
    STATE.set(ObserverState::InCall);
    let value = panic::catch_unwind(AssertUnwindSafe(action)).ok();
    STATE.set(ObserverState::Ready);
    // Thread-locals are destroyed newest first. `END` is first used after the call, so it is
    // destroyed before those that the subscriber has made.
    let _ = END.try_with(|_| ());
    value
}

impl Drop for ObserverEnd {
    fn drop(&mut self) {
        STATE.set(ObserverState::ThreadIsEnding);
    }
}
