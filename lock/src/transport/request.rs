//! What goes down the wire, and what can come of it.

use std::ops::RangeFrom;
use std::time::Duration;

use redis::{Cmd, FromRedisValue, ServerError, Value};

use crate::config::Address;
use crate::error::{Error, ErrorKind};

/// A Lua script, sent by its digest and in full only to a server that does not know it.
pub(crate) struct Script {
    source: &'static str,
    digest: String,
}

impl Script {
    pub(crate) fn new(source: &'static str) -> Self {
        Self { source, digest: redis::Script::new(source).get_hash().to_owned() }
    }
}

/// What must hold of a server before its answer counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Consistency {
    None,
    /// Its replicas have the write.
    Replicated,
    /// That too, and it may grant a lease of this length: it evicts nothing, and leases from
    /// before a restart have run out.
    Grant(Duration),
}

#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) command: Cmd,
    pub(super) script: Option<&'static Script>,
    /// The number of keys, if the script can do the work of several such requests in one call.
    mergeable: Option<usize>,
    pub(super) slot: u16,
    pub(super) consistency: Consistency,
}

impl Request {
    /// A call of `script`, to which the caller adds the keys and then the arguments.
    pub(crate) fn script(script: &'static Script, keys: usize, slot: u16) -> Self {
        let mut command = Cmd::with_capacity(keys + 8, 256);
        command.arg("EVALSHA").arg(&script.digest).arg(keys);
        Self {
            command,
            script: Some(script),
            mergeable: None,
            slot,
            consistency: Consistency::None,
        }
    }

    /// A command for a node that the caller chooses.
    pub(crate) fn plain(words: &[&str]) -> Self {
        let mut command = Cmd::new();
        command.arg(words);
        Self { command, script: None, mergeable: None, slot: 0, consistency: Consistency::None }
    }

    pub(crate) fn arg(mut self, argument: impl redis::ToRedisArgs) -> Self {
        self.command.arg(argument);
        self
    }

    pub(crate) fn with_consistency(self, consistency: Consistency) -> Self {
        Self { consistency, ..self }
    }

    /// The same call through `EVAL`, which also caches the script. `SCRIPT LOAD` is often denied.
    pub(super) fn with_source(&self, script: &Script) -> Cmd {
        let mut command = redis::cmd("EVAL");
        command.arg(script.source);
        self.arguments(2..).for_each(|argument| _ = command.arg(argument));
        command
    }

    /// Says that the script takes the `keys` keys of several requests, then the arguments of all,
    /// and returns a list of their replies.
    pub(crate) fn mergeable(self, keys: usize) -> Self {
        Self { mergeable: Some(keys), ..self }
    }

    pub(super) fn merges_with(&self, other: &Self) -> bool {
        self.mergeable.and(other.mergeable).is_some()
            && self.arguments(1..).next() == other.arguments(1..).next()
    }

    pub(super) fn merged<'a>(requests: impl ExactSizeIterator<Item = &'a Self> + Clone) -> Cmd {
        let first = requests.clone().next().expect("a call has a request");
        let (count, keys) = (requests.len(), first.mergeable.unwrap_or(0));
        let mut command = Cmd::with_capacity(count * 8, count * 256);
        command.arg("EVALSHA").arg(first.arguments(1..).next()).arg(count * keys);
        let all_keys = requests.clone().flat_map(|request| request.arguments(3..).take(keys));
        let all_arguments = requests.flat_map(|request| request.arguments(3 + keys..));
        all_keys.chain(all_arguments).for_each(|argument| _ = command.arg(argument));
        command
    }

    fn arguments(&self, range: RangeFrom<usize>) -> impl Iterator<Item = &[u8]> {
        self.command.args_iter().skip(range.start).filter_map(|argument| match argument {
            redis::Arg::Simple(bytes) => Some(bytes),
            _ => None,
        })
    }
}

pub(crate) type Outcome = Result<Value, Failure>;

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) error: Error,
    pub(crate) delivery: Delivery,
}

/// What became of a request that failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Delivery {
    NotExecuted,
    /// It ran, will run, or never will.
    Unknown,
    /// It did not run: the slot belongs to another node.
    Moved(Address),
    /// It did not run: the slot is on its way to another node.
    Ask(Address),
}

impl Failure {
    pub(super) fn not_executed(error: Error) -> Self {
        Self { error, delivery: Delivery::NotExecuted }
    }

    pub(super) fn unknown(error: Error) -> Self {
        Self { error, delivery: Delivery::Unknown }
    }

    /// Sorts an error reply. Errors from inside a script come as `ERR`, worded differently by
    /// each version, so those are known by a phrase.
    pub(super) fn from_reply(reply: &ServerError, from: &Address) -> Self {
        use ErrorKind::{Config, Server, Unavailable};
        let (code, text) = (reply.code(), reply.details().unwrap_or_default());
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
        let (kind, remedy) = match code {
            "NOAUTH" | "WRONGPASS" => {
                (Config, "; check the user and the password in the URL, where % is %25")
            }
            _ if code == "NOPERM"
                || says(&["executing the script can", "ACL failure", "NOPERM"]) =>
            {
                (Config, "; allow it for this ACL user (see ACL LOG)")
            }
            "DENIED" => (Config, ""),
            "BUSY" | "LOADING" | "READONLY" | "MASTERDOWN" | "NOREPLICAS" | "CLUSTERDOWN"
            | "TRYAGAIN" | "MOVED" | "ASK" | "UNBLOCKED" | "NOSCRIPT" => (Unavailable, ""),
            _ if says(&["READONLY", "NOREPLICAS", "non local key", "cluster is down"])
                || says(&["max number of clients", "replica instances", "hash slot config"]) =>
            {
                (Unavailable, "")
            }
            _ if says(&["unknown command", "Unknown Redis command"]) => (Config, ""),
            _ if code == "OOM" || says(&["OOM"]) => (Server, "; free memory or raise maxmemory"),
            _ => (Server, ""),
        };
        let target = || text.split_once(' ').and_then(|(_slot, to)| from.sibling(to));
        let delivery = match code {
            "MOVED" => target().map_or(Delivery::NotExecuted, Delivery::Moved),
            "ASK" => target().map_or(Delivery::NotExecuted, Delivery::Ask),
            // Scripts do not roll back.
            "ERR" | "WRONGTYPE" => Delivery::Unknown,
            _ => Delivery::NotExecuted,
        };
        // The server quotes the arguments of a command that it does not know.
        let text = text.split(", with args").next().unwrap_or_default();
        let text = text.trim_end_matches(['.', '?']).replace(char::is_control, " ");
        Self {
            error: Error::of(kind, format!("Redis at {from} said {code} {text}{remedy}")),
            delivery,
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

impl Address {
    /// Reads `host:port` as a cluster node writes it. An empty host is that node's own.
    pub(super) fn sibling(&self, text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let host = match self {
            Self::Tcp(own, _) if host.is_empty() => own,
            _ => host,
        };
        Some(Self::Tcp(host.to_owned(), port.parse().ok()?))
    }
}

pub(crate) fn decode<T: FromRedisValue>(value: Value) -> Result<T, Error> {
    redis::from_redis_value(value)
        .map_err(|_| Error::of(ErrorKind::Server, "Redis sent a reply of an unexpected shape"))
}

pub(super) fn unavailable(message: String) -> Error {
    Error::of(ErrorKind::Unavailable, message)
}
