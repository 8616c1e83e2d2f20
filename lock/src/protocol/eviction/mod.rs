//! Locks on a server that evicts: the `layout` of their records, and the `sweep` of what is left behind.

pub(super) mod layout;
pub(super) mod sweep;
