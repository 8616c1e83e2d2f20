//! What a server has said of itself. There is no I/O here.

use std::mem;
use std::time::Duration;

use redis::InfoDict;

use super::eviction::Eviction;
use super::hazard::Hazard;
use crate::base::Error;
use crate::config::{Address, Config};
use crate::sys::BootInstant;

/// `testing::Server` has this in the path of its configuration file, until it is restarted. Only a build
/// with the `testing` feature looks for it, so no path can turn off the pause in production.
pub(crate) const NEW_TEST_SERVER: &str = "redis-synchronized-first-start";

/// How often the eviction policy is read again, which can be changed while the server runs.
const POLICY_INTERVAL: Duration = Duration::from_secs(25);

/// A deposed primary that has restarted is made a replica, or loses its name, within this time.
const RECENT_REPLACEMENT: Duration = Duration::from_secs(60);

/// What the newest connection to an address learnt of the server there.
#[derive(Clone, Default)]
pub(crate) struct ServerInfo {
    pub(crate) mode: ServerMode,
    /// Changes when the server restarts. `None` where `INFO` is denied or does not give it.
    pub(crate) run_id: Option<String>,
    pub(crate) run: Run,
    pub(crate) origin: ServerOrigin,
    /// Whether the client has been idle since its last connection. It then knows no more than a new one.
    pub(crate) is_unwatched: bool,
    distance: Distance,
    pub(crate) hazard: Option<Hazard>,
    pub(crate) eviction: Eviction,
    /// When that was last read, and when it was last found to have changed.
    policy_read: Option<BootInstant>,
    last_policy_change: Option<BootInstant>,
    pub(super) has_append_only_file: bool,
    pub(crate) loading: Loading,
    /// Whether it is a private server that a test has just made, where no lease can be older.
    pub(super) is_new_test_server: bool,
    pub(crate) is_replica: bool,
    /// Whether it has been a replica at any time in this run.
    has_been_replica: bool,
    /// Whether it would say so, as Redis 7 does, if it had been a replica before this client knew it.
    counts_replicated_bytes: bool,
    /// The replication id of an earlier primary, or of an earlier run, whose data it goes on from.
    pub(crate) former_history: Option<String>,
    pub(crate) last_connection_id: u64,
}

/// Tells apart the servers that one address has led to, and the runs of one server.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Run(u64);

/// Whether a server is reached without leaving this host.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Distance {
    Local,
    #[default]
    Remote,
}

/// What a server was started as.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ServerMode {
    #[default]
    Standalone,
    Cluster,
    Sentinel,
}

/// How a server came to be at its address. `started_by` is the latest that it can have started, if
/// it gives its age.
#[derive(Clone, Copy, Default)]
pub(crate) enum ServerOrigin {
    /// No connection has got an answer yet.
    #[default]
    Unknown,
    /// It is the first that this client has seen there.
    First { first_seen: BootInstant, started_by: Option<BootInstant> },
    /// It took the place of one that this client had seen, and may lack that one's leases.
    Replaced { first_seen: BootInstant, started_by: Option<BootInstant> },
}

/// What this client has seen of a primary that loads its data. It answers no renewal meanwhile.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Loading {
    #[default]
    NotSeen,
    UnderWay,
    EndedBy(BootInstant),
}

impl ServerInfo {
    /// Takes in the reply to `INFO`.
    pub(crate) fn record_info(&mut self, info: &InfoDict, distance: Distance, now: BootInstant) {
        // Dragonfly has no `run_id`, but makes its replication id once, as it starts.
        let field =
            if info.contains_key(&"dragonfly_version") { "master_replid" } else { "run_id" };
        let run_id = info.get::<String>(field).filter(|run_id| !run_id.is_empty());
        self.record_run(self.run_id != run_id, now, least_age(info).map(|age| now - age));
        self.run_id = run_id;
        self.distance = distance;

        let mode: Option<String> = info.get("redis_mode").or(info.get("server_mode"));
        self.mode = ServerMode::parse(&mode.unwrap_or_default());

        self.hazard = Hazard::parse(info);
        self.record_eviction(Eviction::parse(info), now);
        self.has_append_only_file = info.get("aof_enabled").unwrap_or(false);
        self.is_new_test_server = cfg!(feature = "testing")
            && info.get::<String>("config_file").is_some_and(|path| path.contains(NEW_TEST_SERVER));
        let replicated_bytes = info.get::<u64>("total_net_repl_input_bytes");
        self.counts_replicated_bytes = replicated_bytes.is_some();
        self.has_been_replica |=
            replicated_bytes.is_some_and(|bytes| bytes > 0) || is_promoted_redis_6(info);
        self.record_replication(info);
        self.record_persistence(info, now);
    }

    pub(crate) fn record_eviction(&mut self, eviction: Eviction, now: BootInstant) {
        if self.policy_read.replace(now).is_some() && self.eviction != eviction {
            self.last_policy_change = Some(now);
        }
        self.eviction = eviction;
    }

    /// Takes in the reply to `INFO persistence`.
    pub(crate) fn record_persistence(&mut self, info: &InfoDict, now: BootInstant) {
        let is_loading = info.get("loading").unwrap_or(false) && !self.is_replica;
        self.loading = match self.loading {
            _ if is_loading => Loading::UnderWay,
            Loading::UnderWay => Loading::EndedBy(now),
            unchanged => unchanged,
        };
    }

    /// Takes in the reply to `INFO replication`.
    pub(crate) fn record_replication(&mut self, info: &InfoDict) {
        self.is_replica = info.get::<String>("role").is_some_and(|role| role != "master");
        self.has_been_replica |= self.is_replica;
        self.former_history =
            info.get::<String>("master_replid2").filter(|id| id.contains(|digit| digit != '0'));
    }

    /// Takes in the reply to `HELLO`, from a server that denies `INFO`. Connection ids only rise
    /// while a server runs, so an `id` at or below `earlier_id` shows a restart. Connections can be
    /// answered out of order, so that is the [last id](Self::last_connection_id) before this dial.
    pub(crate) fn record_hello(
        &mut self,
        id: u64,
        earlier_id: u64,
        mode: &str,
        distance: Distance,
        now: BootInstant,
    ) {
        self.record_run(id <= earlier_id, now, None);
        self.last_connection_id = id;
        self.distance = distance;
        self.mode = ServerMode::parse(mode);
        self.record_eviction(Eviction::Denied, now);
    }

    /// For a cluster node that has moved here. Its next connection then shows whether it restarted.
    pub(crate) fn continue_from(&mut self, at_old_address: Self) {
        *self = Self { run: Run(self.run.0 + 1), ..at_old_address };
    }

    fn record_run(
        &mut self,
        is_another: bool,
        first_seen: BootInstant,
        started_by: Option<BootInstant>,
    ) {
        let was_unwatched = mem::take(&mut self.is_unwatched);
        self.origin = match self.origin {
            ServerOrigin::Unknown => ServerOrigin::First { first_seen, started_by },
            _ if is_another && was_unwatched => ServerOrigin::First { first_seen, started_by },
            _ if is_another => ServerOrigin::Replaced { first_seen, started_by },
            _ => return,
        };
        self.run.0 += 1;
        self.has_been_replica = false;
        self.loading = Loading::NotSeen;
    }

    /// The run that the client is watching, if it has an id.
    pub(crate) fn known_run(&self) -> Option<(String, Run)> {
        self.run_id.clone().filter(|_| !self.is_unwatched).map(|run_id| (run_id, self.run))
    }

    pub(crate) fn is_policy_due(&self, now: BootInstant) -> bool {
        self.policy_read.is_some_and(|read| now - read >= POLICY_INTERVAL)
    }

    pub(crate) fn last_policy_change(&self) -> BootInstant {
        self.last_policy_change.unwrap_or(BootInstant::BOOT)
    }

    /// The latest that it can have started, if it gives its age.
    pub(super) fn started_by(&self) -> Option<BootInstant> {
        match self.origin {
            ServerOrigin::Unknown => None,
            ServerOrigin::First { started_by, .. } | ServerOrigin::Replaced { started_by, .. } => {
                started_by
            }
        }
    }

    /// When it took the place of another server or run that this client knew, if that was lately.
    pub(crate) fn recent_replacement(&self, now: BootInstant) -> Option<BootInstant> {
        match self.origin {
            ServerOrigin::Replaced { first_seen, .. } if now - first_seen < RECENT_REPLACEMENT => {
                Some(first_seen)
            }
            _ => None,
        }
    }

    pub(super) fn is_local(&self) -> bool {
        self.distance == Distance::Local
    }

    /// Whether it got its data as a replica. A former history alone does not show that: a primary
    /// that restarts from a snapshot has one too. Nor does having been a replica, if it never synced.
    pub(super) fn was_promoted(&self) -> bool {
        self.has_been_replica && self.former_history.is_some()
    }

    pub(crate) fn has_never_been_replica(&self) -> bool {
        self.counts_replicated_bytes && !self.has_been_replica
    }

    /// Refuses a server on which a lock can have two holders with nothing amiss, unless `config` accepts that.
    pub(crate) fn check_settings(&self, config: &Config, address: &Address) -> Result<(), Error> {
        if let Some(hazard) = self.hazard.filter(|_| !config.trust_server) {
            return Err(Error::config(format!("{address} {hazard}; {}", hazard.remedy())));
        }
        if self.eviction.is_safe() || config.allow_eviction {
            return Ok(());
        }
        Err(Error::config(format!(
            "Redis at {address} {}, or accept the risk with allow_eviction=true",
            self.eviction
        )))
    }
}

/// Redis 6 does not count replicated bytes, but unlike later versions it has a former history only after a
/// promotion. That history ends at offset 1 if the server had never synced.
fn is_promoted_redis_6(info: &InfoDict) -> bool {
    info.get::<String>("redis_version").is_some_and(|version| version.starts_with("6."))
        && info.get::<i64>("second_repl_offset").is_some_and(|offset| offset > 1)
}

/// Redis takes the second in which it started from the present one. It may have started at the very
/// end of that second, so its age can be almost one second less.
fn least_age(info: &InfoDict) -> Option<Duration> {
    let into_this_second =
        Duration::from_micros(info.get::<u64>("server_time_usec").unwrap_or(0) % 1_000_000);
    let uptime = Duration::from_secs(info.get("uptime_in_seconds")?);
    Some(uptime.saturating_add(into_this_second).saturating_sub(Duration::from_secs(1)))
}

impl ServerMode {
    fn parse(text: &str) -> Self {
        match text {
            "cluster" => Self::Cluster,
            "sentinel" => Self::Sentinel,
            _ => Self::Standalone,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(server: &mut ServerInfo, fields: &str) {
        server.record_info(&InfoDict::new(fields), Distance::Remote, BootInstant::now());
    }

    fn is_replaced(server: &ServerInfo) -> bool {
        matches!(server.origin, ServerOrigin::Replaced { .. })
    }

    #[test]
    fn another_run_id_is_another_run_at_any_address() {
        let (mut server, mut moved) = (ServerInfo::default(), ServerInfo::default());
        record(&mut server, "run_id:a");
        let run = server.run;
        record(&mut server, "run_id:a");
        assert!(server.run == run && !is_replaced(&server));
        moved.continue_from(server.clone());
        for server in [&mut server, &mut moved] {
            record(server, "run_id:b");
            assert!(server.run != run && is_replaced(server));
        }
    }

    #[test]
    fn without_info_a_connection_id_that_starts_over_is_a_restart() {
        let mut server = ServerInfo::default();
        for (id, earlier_id, is_restart) in [(7, 0, false), (8, 7, false), (3, 8, true)] {
            server.record_hello(id, earlier_id, "standalone", Distance::Remote, BootInstant::now());
            assert_eq!((is_replaced(&server), &server.eviction), (is_restart, &Eviction::Denied));
        }
    }

    #[test]
    fn the_age_is_never_more_than_the_truth() {
        let age = |fields| least_age(&InfoDict::new(fields)).unwrap().as_millis();
        assert_eq!(age("uptime_in_seconds:0\nserver_time_usec:5900000"), 0);
        assert_eq!(age("uptime_in_seconds:3\nserver_time_usec:5900000"), 2900);
    }
}
