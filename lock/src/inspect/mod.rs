//! Seeing who holds what, and freeing a lock that is stuck.

mod listing;
mod status;

pub use self::listing::{Listing, Page};
pub use self::status::{Holder, State, Status};
pub(crate) use self::status::{force_unlock, status};
