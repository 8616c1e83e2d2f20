//! Locks stay correct when the network, the server, a clock or the process misbehaves.

mod clocks;
mod fork;
mod injection;
mod lossy_network;
mod server_refusals;
mod slow_server;
