//! The address of a store inside this process.

use std::fmt;

/// Which store a `memory://` URL names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum MemoryPort {
    /// The one that the whole process shares.
    Process,
    /// One that a test has made.
    Test(u64),
}

impl MemoryPort {
    /// Reads what follows `memory://`.
    pub(super) fn parse(location: &str) -> Option<Self> {
        match location.trim_end_matches(['/', ' ']) {
            "" => Some(Self::Process),
            number => number.parse().ok().map(Self::Test),
        }
    }
}

/// The URL.
impl fmt::Display for MemoryPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Process => f.write_str("memory://"),
            Self::Test(number) => write!(f, "memory://{number}"),
        }
    }
}
