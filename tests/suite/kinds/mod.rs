//! What is particular to each kind of lock, on one server.

mod deadlock;
mod explicit_start;
mod min_hold;
mod monitor;
mod passing;
mod several_keys;
mod shared;
mod work_stealing;
