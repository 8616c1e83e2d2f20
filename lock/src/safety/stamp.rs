//! What a server's stamp says. It is the memory of clients that have just started.

use crate::sys::BootInstant;

/// A key that the first client writes which finds a run of a server, or finds its data gone.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    pub(super) cause: StampCause,
    /// What caused it came about no later than this.
    pub(crate) written_by: BootInstant,
}

/// What the client found that wrote a stamp.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum StampCause {
    /// No stamp: the database was flushed, was lost in a restart, or is new.
    Missing,
    /// That of an earlier run, whose data the server has loaded.
    Restart,
    /// That of another server, whose replica this one was.
    Promotion,
}

impl Stamp {
    /// `text` is the key's value, which starts with the cause.
    pub(crate) fn new(text: &[u8], written_by: BootInstant) -> Self {
        let cause = match text.split(|&byte| byte == b' ').next() {
            Some(b"restart") => StampCause::Restart,
            Some(b"promotion") => StampCause::Promotion,
            _ => StampCause::Missing,
        };
        Self { cause, written_by }
    }
}
