//! The library against real servers and processes. It is one binary, so that it links once.

mod api;
mod contract;
mod deployments;
mod faults;
mod guarantees;
mod kinds;
mod support;
