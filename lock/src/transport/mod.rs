//! The transport: gets requests to the right Redis, and the replies back, by a deadline. It knows
//! nothing of locks, and never sends again a request that may have run.
//!
//! A request passes these, in order:
//!
//! | Module | Job |
//! |---|---|
//! | `quorum` | In a quorum only: copies it to every member. |
//! | `router` | Picks the primary that owns its slot, from the map that `topology` keeps. |
//! | `node` | Asks `safety` whether this server may grant and who must confirm, and picks a connection. |
//! | `combiner` | Puts it in one write with other threads' requests. |
//! | `pool`, `reserved` | Lend the connection, which `dialer` opened, with the password from `authenticator`, and `slot` has checked. |
//! | `pipeline` | Writes it, with `WAIT` for the replicas, and sorts the replies. |
//! | `connection` | Encodes it, and writes it to a `stream`: a `socket`, `tls` over one, or a store in `memory`. |

mod authenticator;
mod combiner;
mod connection;
mod dialer;
mod eviction;
mod latency;
#[cfg_attr(not(feature = "memory"), path = "no_memory.rs")]
mod memory;
mod node;
mod outcome;
mod parallel;
mod pipeline;
mod pool;
mod pubsub;
mod quorum;
mod replication;
mod request;
mod reserved;
mod router;
mod safety;
mod server_info;
mod servers;
mod slot;
mod socket;
mod stream;
#[cfg_attr(not(feature = "tls"), path = "no_tls.rs")]
mod tls;
mod topology;
#[cfg(feature = "tls")]
mod verifier;

pub(crate) use self::connection::Receipt;
#[cfg(feature = "memory")]
pub(crate) use self::memory::Listener;
pub(crate) use self::node::{Node, NodeId, Route};
pub(crate) use self::outcome::{Answer, Failure, Outcome};
pub(crate) use self::pubsub::{PubSub, SubscribeError};
pub(crate) use self::quorum::{GRACE_AFTER_MAJORITY, Quorum, QuorumCall, QuorumSize};
pub(crate) use self::request::{Consistency, Request, Script, decode};
pub(crate) use self::reserved::ReservedConnections;
pub(crate) use self::safety::{Excuse, MAX_TRUST, Pause};
#[cfg(all(feature = "testing", unix))]
pub(crate) use self::server_info::NEW_TEST_SERVER;
pub(crate) use self::server_info::{Run, ServerInfo};
pub(crate) use self::servers::Servers;
pub(crate) use self::stream::Interrupter;
