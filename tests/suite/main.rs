//! The library against real servers and processes. It is one binary, so that it links once.

mod acl;
mod bad_input;
mod clocks;
mod connecting;
mod contract;
mod deployments;
mod exclusion;
mod fences;
mod fork;
mod global_client;
mod kinds;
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
mod schedules;
mod slow_server;
mod support;
mod test_kit;
mod test_server;
