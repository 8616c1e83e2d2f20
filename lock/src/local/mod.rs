//! What lets the threads of one process share a lease without asking Redis: the `queue` that orders
//! them, the count of its `readers`, and the `fences` that it has for them.

mod fences;
mod queue;
mod readers;

pub(crate) use self::fences::{FenceDemand, SpareFences};
pub(crate) use self::queue::{
    Arrival, LeaderPermit, LocalQueues, LocalWaiter, Passable, QueueId, Wakeup,
};
pub(crate) use self::readers::Readers;
