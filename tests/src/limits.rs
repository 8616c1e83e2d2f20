//! Puts the calling process at one of its limits, for good.

use rustix::process::{Resource, Rlimit, geteuid, setrlimit};

/// An id that no account has.
const UNUSED_USER: u32 = 39_999;

/// From now on this process can start no thread. Those that run go on.
pub fn forbid_new_threads() {
    // The limit does not apply to root.
    if geteuid().is_root() {
        // SAFETY: it takes a plain number, and changes the user of every thread.
        assert_eq!(unsafe { libc::setuid(UNUSED_USER) }, 0, "cannot change the user");
    }
    lower(Resource::Nproc, 1);
}

/// From now on this process can open no file or socket. Those that are open stay so.
pub fn forbid_new_descriptors() {
    // The standard streams have all the numbers below this.
    lower(Resource::Nofile, 3);
}

fn lower(resource: Resource, limit: u64) {
    let limit = Rlimit { current: Some(limit), maximum: Some(limit) };
    setrlimit(resource, limit).expect("cannot lower the limit");
}
