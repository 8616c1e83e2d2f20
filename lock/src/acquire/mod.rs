//! Acquiring: the one way to every kind of lock. All of it runs on the caller's thread.
//!
//! A call stops at the first of these that gives it the lock:
//!
//! | Module | Step | Round trips |
//! |---|---|---|
//! | `keys` | This thread holds the key, and re-enters. | none |
//! | `local` | Another thread of this process passes its lease on. | none |
//! | `fast_path` | The lock is free, and nobody waits for it. | one |
//! | `lease_goal` | It joins the queue in Redis, and is handed the lock. | one to join, and its polls |
//!
//! `wait` parks the thread between those steps, and `deadlock` looks for a cycle meanwhile. `waiter`
//! makes the joins and polls, also for the waits in `condition`, which end without a new lease: latches,
//! barriers and upgrades. `monitor` is Java's `wait()`, which gives the lock up and acquires it again.
//! `pauses` gives a call more time while a server grants nothing yet.

pub(crate) mod condition;
mod deadlock;
mod fast_path;
mod keys;
mod lease_goal;
mod local;
pub(crate) mod monitor;
mod orphans;
mod outage;
mod pauses;
mod phase;
mod poll_timer;
mod refusal;
mod wait;
mod waiter;

pub(crate) use self::keys::{acquire, try_reenter};
