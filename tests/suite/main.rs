//! The library against real servers and processes. It is one binary, so that it links once.

mod acl;
mod bad_input;
mod clocks;
mod connecting;
mod exclusion;
mod fences;
mod fork;
mod global_client;
mod leftovers;
mod loss;
mod lost_messages;
mod other_clients;
mod outages;
mod properties;
mod queue;
mod renewal;
mod restricted;
mod safe_defaults;
mod support;
mod contract;
mod deployments;
mod kinds;
mod test_kit;
mod test_server;
