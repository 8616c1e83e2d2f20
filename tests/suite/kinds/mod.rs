//! What is particular to each kind of lock, on one server.

mod background_release;
mod deadlock;
mod explicit_start;
mod min_hold;
mod monitor;
mod passing;
mod passing_shared;
mod several_keys;
mod shared;
mod work_stealing;
