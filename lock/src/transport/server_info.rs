//! What a server has said of itself, and whether that lets it grant locks. There is no I/O here.

use std::fmt;
use std::time::Duration;

use redis::InfoDict;

use crate::config::{Address, Config};
use crate::error::Error;
use crate::sys::clock::BootInstant;

/// What the newest connection to an address learnt of the server there.
#[derive(Clone, Default)]
pub(crate) struct ServerInfo {
    mode: ServerMode,
    /// Changes when the server restarts. `None` where `INFO` is denied or does not give it.
    run_id: Option<String>,
    eviction: Eviction,
    uptime: Uptime,
    last_connection_id: u64,
}

/// What a server was started as.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum ServerMode {
    #[default]
    Standalone,
    Cluster,
    Sentinel,
}

/// Whether a server may drop keys to free memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Eviction {
    #[default]
    Never,
    /// It has `maxmemory`, and this `maxmemory-policy`.
    Policy(String),
    /// It denies `INFO`.
    Unknown,
}

/// Since when a server has been up, at least.
#[derive(Clone, Copy, Default)]
enum Uptime {
    /// No connection has got an answer yet.
    #[default]
    Unknown,
    /// It is the first server that this client has seen at the address.
    FirstSeen(BootInstant),
    /// It took the place of one that this client had seen, and may lack that one's leases.
    Restarted(BootInstant),
}

impl ServerInfo {
    /// Takes in the replies to `INFO server` and `INFO memory`.
    pub(super) fn record_info(&mut self, server: &InfoDict, memory: &InfoDict, now: BootInstant) {
        let run_id = server.get::<String>("run_id").filter(|run_id| !run_id.is_empty());
        // Redis subtracts one count of whole seconds from another, which can give one too many.
        let uptime = server.get::<u64>("uptime_in_seconds").unwrap_or(0).saturating_sub(1);
        self.record_uptime(now - Duration::from_secs(uptime), self.run_id != run_id);
        self.run_id = run_id;

        let mode: Option<String> = server.get("redis_mode").or(server.get("server_mode"));
        self.mode = ServerMode::parse(&mode.unwrap_or_default());

        let policy: String = memory.get("maxmemory_policy").unwrap_or_default();
        let evicts = memory.get::<u64>("maxmemory").unwrap_or(0) > 0 && policy != "noeviction";
        self.eviction = if evicts { Eviction::Policy(policy) } else { Eviction::Never };
    }

    /// Takes in the reply to `HELLO`, from a server that denies `INFO`. Connection ids only rise
    /// while a server runs, so an `id` at or below `earlier_id` shows a restart. Connections can be
    /// answered out of order, so that is the [last id](Self::last_connection_id) before this dial.
    pub(super) fn record_hello(&mut self, id: u64, earlier_id: u64, mode: &str, now: BootInstant) {
        self.record_uptime(now, id <= earlier_id);
        self.last_connection_id = id;
        self.mode = ServerMode::parse(mode);
        self.eviction = Eviction::Unknown;
    }

    fn record_uptime(&mut self, up_since: BootInstant, is_another_run: bool) {
        match self.uptime {
            Uptime::Unknown => self.uptime = Uptime::FirstSeen(up_since),
            _ if is_another_run => self.uptime = Uptime::Restarted(up_since),
            _ => {}
        }
    }

    pub(super) fn mode(&self) -> ServerMode {
        self.mode
    }

    pub(super) fn run_id(&self) -> Option<&str> {
        self.run_id.as_deref()
    }

    pub(super) fn last_connection_id(&self) -> u64 {
        self.last_connection_id
    }

    pub(crate) fn eviction(&self) -> &Eviction {
        &self.eviction
    }

    /// The server has been up since then at least. It changes only when the server does, so it also
    /// tells apart the servers that one address has led to.
    pub(crate) fn up_since(&self) -> Option<BootInstant> {
        match self.uptime {
            Uptime::Unknown => None,
            Uptime::FirstSeen(since) | Uptime::Restarted(since) => Some(since),
        }
    }

    /// How much longer the server grants no lease of `ttl`. A restart may have wiped leases whose
    /// holders still count on them, and those must run out first.
    pub(crate) fn grace_left(&self, config: &Config, ttl: Duration) -> Duration {
        let end = match (self.uptime, config.restart_grace()) {
            (Uptime::FirstSeen(since) | Uptime::Restarted(since), Some(grace)) => since + grace,
            (Uptime::Restarted(since), None) => since + ttl,
            (Uptime::FirstSeen(_), None) | (Uptime::Unknown, _) => return Duration::ZERO,
        };
        end.remaining()
    }

    pub(super) fn check_eviction(&self, config: &Config, address: &Address) -> Result<(), Error> {
        if self.eviction == Eviction::Never || config.allow_eviction() {
            return Ok(());
        }
        Err(Error::config(format!(
            "Redis at {address} {}, or accept the risk with allow_eviction=true",
            self.eviction
        )))
    }

    pub(super) fn check_grace(
        &self,
        config: &Config,
        address: &Address,
        ttl: Duration,
    ) -> Result<(), Error> {
        match self.grace_left(config, ttl) {
            Duration::ZERO => Ok(()),
            left => Err(Error::unavailable(format!(
                "Redis at {address} has just started, and earlier leases may still run; \
                 locks resume in {left:.1?} (see restart_grace)"
            ))),
        }
    }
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

/// What the server does, and the remedy, as the rest of a sentence that starts with the server.
impl fmt::Display for Eviction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Never => f.write_str("never evicts a key"),
            Self::Policy(policy) => write!(
                f,
                "may evict a held lock (maxmemory-policy is {policy}); set that to noeviction"
            ),
            Self::Unknown => f.write_str(
                "denies INFO, so nothing shows that it never evicts a held lock; \
                 add +info to this ACL user",
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn record(info: &mut ServerInfo, run_id: &str, memory: &str) {
        let server = InfoDict::new(&format!("run_id:{run_id}\nuptime_in_seconds:0"));
        info.record_info(&server, &InfoDict::new(memory), BootInstant::now());
    }

    fn pauses(info: &ServerInfo, query: &str) -> bool {
        let config = Config::parse(&format!("redis://host?{query}")).unwrap();
        !info.grace_left(&config, HOUR).is_zero()
    }

    #[test]
    fn by_default_only_a_restart_that_was_seen_pauses_grants() {
        let mut info = ServerInfo::default();
        record(&mut info, "a", "");
        record(&mut info, "a", "");
        assert!(!pauses(&info, "") && pauses(&info, "restart_grace=1h"));
        record(&mut info, "b", "");
        assert!(pauses(&info, "") && !pauses(&info, "restart_grace=0"));
    }

    #[test]
    fn without_info_a_connection_id_that_starts_over_is_a_restart() {
        let mut info = ServerInfo::default();
        info.record_hello(7, 0, "standalone", BootInstant::now());
        info.record_hello(8, 7, "standalone", BootInstant::now());
        assert!(!pauses(&info, ""));
        info.record_hello(3, 8, "standalone", BootInstant::now());
        assert!(pauses(&info, ""));
        assert_eq!(info.eviction, Eviction::Unknown);
    }

    #[test]
    fn eviction_takes_both_a_limit_and_a_policy() {
        for (limit, policy, expected) in [
            (0, "allkeys-lru", Eviction::Never),
            (1, "noeviction", Eviction::Never),
            (1, "volatile-lru", Eviction::Policy("volatile-lru".into())),
        ] {
            let mut info = ServerInfo::default();
            record(&mut info, "a", &format!("maxmemory:{limit}\nmaxmemory_policy:{policy}"));
            assert_eq!(info.eviction, expected);
        }
    }
}
