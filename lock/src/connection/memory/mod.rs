//! `memory://`: a stand-in for Redis inside this process.
//!
//! It speaks RESP and runs the scripts that it is sent. So the rest of the library treats it as one
//! more server, and no logic of a lock is here. It has no thread: a request runs on the thread that
//! writes it. A request passes these, in order:
//!
//! | Module | Job |
//! |---|---|
//! | `stream` | Parses it, and keeps the reply in an `inbox` until that is read. |
//! | `listener` | Leads from a URL to a server, unless a test has stopped it. |
//! | `server` | Runs one request at a time, and answers those that are not about keys. |
//! | `scripts` | Runs Lua. |
//! | `commands` | Runs the commands that scripts use, on the `keyspace` and the `channels`. |

mod arguments;
mod channels;
mod commands;
mod inbox;
mod keyspace;
mod listener;
mod reply;
mod scripts;
mod server;
mod sorted_set;
mod stream;

pub(crate) use self::listener::Listener;
pub(super) use self::stream::connect;
