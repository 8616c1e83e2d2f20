//! Whether a deployment is fit to lock on, and what to do if it is not.

mod script_probe;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use redis::{FromRedisValue, InfoDict, Value};

use self::Verdict::{Failed, Passed, Warning};
use self::script_probe::ScriptProbe;
use crate::client::ClientBuilder;
use crate::clock::BootInstant;
use crate::config::Config;
use crate::error::{Error, ErrorKind};
use crate::lease::ClientShared;
use crate::transport::Node;

const SAMPLES: usize = 5;
const SLOW: Duration = Duration::from_millis(50);

/// How a check came out, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// Nothing to do.
    Passed,
    /// Locks work, with a risk or a cost to know of.
    Warning,
    /// Locks do not work, or can have two holders.
    Failed,
}

/// The outcome of one check, from [`ClientBuilder::doctor`]. It never holds a password.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The primary's address. `None` if no primary was found.
    pub server: Option<String>,
    /// `connection`, `latency`, `eviction`, `persistence`, `replicas`, `scripts`, `messages` or
    /// `listing`.
    pub check: &'static str,
    /// How it came out.
    pub verdict: Verdict,
    /// What was seen.
    pub detail: String,
    /// What to do, unless it passed.
    pub remedy: Option<&'static str>,
}

impl ClientBuilder {
    /// Examines every primary, even one that [`connect`](Self::connect) would refuse.
    ///
    /// To try the user's rights it runs the lock's scripts on a new key that starts with
    /// `key_prefix`, and then deletes what they wrote.
    ///
    /// ```
    /// # use redis_synchronized::{Client, Verdict};
    /// # let server = redis_synchronized::testing::Server::start();
    /// # let url = server.url();
    /// let findings = Client::builder(&url).doctor("lock:");
    /// assert!(findings.iter().all(|finding| finding.verdict < Verdict::Failed));
    /// ```
    pub fn doctor(self, key_prefix: &str) -> Vec<Finding> {
        let connected = self.0.and_then(|asked| {
            let lenient = Config {
                allow_eviction: true,
                restart_grace: Some(Duration::ZERO),
                ..asked.clone()
            };
            Ok((ClientShared::connect(Arc::new(lenient), BootInstant::NEVER)?, asked))
        });
        let (client_shared, asked) = match connected {
            Ok(connected) => connected,
            Err(error) => {
                return vec![unreachable(Failed, &error).into_finding(None, "connection")];
            }
        };
        let examine = |node: Arc<Node>| {
            let checks = Checks { client_shared: &client_shared, asked: &asked, node: &node };
            let (notes, server) = (checks.run(key_prefix), node.dialer.address.to_string());
            let notes = notes.into_iter();
            notes.map(move |(check, note)| note.into_finding(Some(server.clone()), check))
        };
        let primaries = client_shared.transport.primaries();
        primaries.into_iter().flat_map(examine).collect()
    }
}

/// A verdict, what was seen, and the remedy.
struct Note(Verdict, String, Option<&'static str>);

impl Note {
    fn passed(detail: impl ToString) -> Self {
        Self(Passed, detail.to_string(), None)
    }

    fn problem(verdict: Verdict, detail: impl ToString, remedy: &'static str) -> Self {
        Self(verdict, detail.to_string(), Some(remedy))
    }

    fn into_finding(self, server: Option<String>, check: &'static str) -> Finding {
        let Self(verdict, detail, remedy) = self;
        Finding { server, check, verdict, detail, remedy }
    }
}

fn unreachable(verdict: Verdict, error: &Error) -> Note {
    let remedy = match error.kind() {
        ErrorKind::Config => "correct the URL, or the ACL user that it names",
        _ => "see that the server runs as a primary, and that this host can reach it",
    };
    Note::problem(verdict, error, remedy)
}

/// The checks of one primary.
struct Checks<'a> {
    client_shared: &'a ClientShared,
    /// The caller's settings. The engine's accept any server.
    asked: &'a Config,
    node: &'a Node,
}

impl Checks<'_> {
    fn run(&self, key_prefix: &str) -> Vec<(&'static str, Note)> {
        let latency = match self.latency() {
            Ok(latency) => latency,
            Err(error) => {
                // The connection has shown that a quorum has its majority.
                let spare = self.client_shared.transport.is_quorum();
                let verdict = if spare { Warning } else { Failed };
                return vec![("connection", unreachable(verdict, &error))];
            }
        };
        let mut notes = vec![
            ("connection", Note::passed("it answers")),
            ("latency", latency),
            ("eviction", self.eviction()),
            ("persistence", self.persistence()),
            ("replicas", self.replicas()),
        ];
        notes.extend(self.rights(key_prefix));
        notes
    }

    fn deadline(&self) -> BootInstant {
        BootInstant::after(self.asked.timeout)
    }

    fn ask<T: FromRedisValue>(&self, words: &[&str]) -> Result<T, Error> {
        self.node.ask(words, self.deadline())
    }

    fn info<T: FromRedisValue>(&self, section: &str, field: &str) -> Option<T> {
        self.ask::<InfoDict>(&["INFO", section]).ok()?.get(field)
    }

    fn latency(&self) -> Result<Note, Error> {
        let mut samples = [Duration::ZERO; SAMPLES];
        for sample in &mut samples {
            let start = BootInstant::now();
            // Unlike `PING`, no ACL denies it.
            self.ask::<Value>(&["HELLO", "2"])?;
            *sample = start.elapsed();
        }
        samples.sort();
        let median = samples[SAMPLES / 2];
        let detail = format!("a round trip takes {median:.1?}");
        let remedy =
            "a lock costs two of them; use a nearer server, and a ttl of 20 or more of them";
        Ok(match median < SLOW {
            true => Note::passed(detail),
            false => Note::problem(Warning, detail, remedy),
        })
    }

    fn eviction(&self) -> Note {
        let Some(problem) = self.node.dialer.server_info.lock().eviction.clone() else {
            return Note::passed("it never evicts a key");
        };
        let (verdict, remedy) = match self.asked.allow_eviction {
            true => (Warning, "rule eviction out, then take allow_eviction out of the URL"),
            false => (Failed, "rule eviction out, or accept the risk with allow_eviction=true"),
        };
        Note::problem(verdict, format!("it {problem}"), remedy)
    }

    fn persistence(&self) -> Note {
        if let Some(grace) = self.asked.restart_grace.filter(|grace| !grace.is_zero()) {
            let up_since = self.node.dialer.server_info.lock().up_since;
            return match up_since.map(|it| (it + grace).remaining()) {
                None | Some(Duration::ZERO) => {
                    Note::passed(format!("restart_grace covers any ttl up to {grace:?}"))
                }
                Some(left) => Note::problem(
                    Warning,
                    format!("it has just started, and grants nothing for {left:.0?} more"),
                    "wait; restart_grace need be no longer than the longest ttl",
                ),
            };
        }
        let fsync = self.ask::<HashMap<String, String>>(&["CONFIG", "GET", "appendfsync"]);
        let fsync = fsync.ok().and_then(|mut it| it.remove("appendfsync"));
        let cause = match (self.info("persistence", "aof_enabled"), fsync.as_deref()) {
            (Some(true), Some("always")) => return Note::passed("every write reaches the disk"),
            (Some(true), Some(_)) => "appendfsync is not always",
            (Some(false), _) => "appendonly is off",
            _ => "it does not show its settings",
        };
        Note::problem(
            Warning,
            format!("{cause}, so after a crash a new client may be granted a lock that is held"),
            "put restart_grace=<the longest ttl> in the URL, or set appendonly yes and \
             appendfsync always",
        )
    }

    fn replicas(&self) -> Note {
        let needed = self.node.replicas();
        let attached = self.info("replication", "connected_slaves").unwrap_or(needed);
        let detail = format!("{attached} attached, and {needed} must confirm each grant");
        if needed > attached {
            let remedy =
                "nothing is granted until the missing replicas are back, or count as failed";
            Note::problem(Failed, detail, remedy)
        } else if needed == attached {
            Note::passed(detail)
        } else if self.asked.replicas.is_some() {
            let remedy = "a failover can give two holders; take replicas out of the URL";
            Note::problem(Failed, detail, remedy)
        } else {
            let remedy = "mend the replicas that lag or have failed, and do not promote them";
            Note::problem(Warning, detail, remedy)
        }
    }

    fn rights(&self, key_prefix: &str) -> Vec<(&'static str, Note)> {
        let probed =
            ScriptProbe::new(self.client_shared, self.node, key_prefix).and_then(ScriptProbe::run);
        let messages = match probed {
            Ok(Ok(())) => Note::passed("waiters are woken at once"),
            Ok(Err(error)) => Note::problem(
                Warning,
                format!("waiters will only poll: {error}"),
                "allow +subscribe +publish &redis-synchronized:*",
            ),
            Err(error) => {
                let remedy = match error.kind() {
                    ErrorKind::Config => {
                        "allow that command or key; if locks have other names, give their prefix"
                    }
                    _ => "no lock can be had until that is mended",
                };
                return vec![("scripts", Note::problem(Failed, error, remedy))];
            }
        };
        let listing = match self.ask::<Value>(&["SCAN", "0", "COUNT", "1"]) {
            Ok(_) => Note::passed("locks can be listed"),
            Err(error) => Note::problem(Warning, error, "only listing needs it: allow +scan"),
        };
        vec![
            ("scripts", Note::passed("every kind of lock works")),
            ("messages", messages),
            ("listing", listing),
        ]
    }
}
