//! When a server must not grant yet, because leases that it lacks may still run.

use std::time::Duration;

use super::replicas::{MAX_TRUST, ReplicaState};
use super::server_info::{Loading, ServerInfo, ServerMode, ServerOrigin};
use crate::config::{Config, Topology};
use crate::sys::BootInstant;

/// How old a server must be before it grants. It is the default `ttl`, so that by then even a holder
/// that cannot reach Redis has given up.
const START_PAUSE: Duration = Duration::from_secs(10);
/// A holder that can reach Redis notices a restart within this time. It is also the pause on this host,
/// where a first try must stay quick.
const TIME_TO_NOTICE: Duration = Duration::from_secs(2);
/// A cluster's primary answers no renewal in its first 2 s, and the holder then needs time to ask again.
const TIME_TO_NOTICE_IN_CLUSTER: Duration = Duration::from_secs(3);

/// Why a server grants nothing yet, and for how much longer.
#[derive(Debug, PartialEq)]
pub(crate) enum Pause {
    AfterStart(Duration),
    AfterPromotion(Duration),
}

/// Whether a server must not grant a lease of `ttl` yet. Renewals never pause: they take no lock away.
pub(crate) fn pause(
    server: &ServerInfo,
    state: &ReplicaState,
    config: &Config,
    ttl: Duration,
    now: BootInstant,
) -> Option<Pause> {
    let promotion_end = state.promotion_pause_end.max(moved_name_pause_end(server, config));
    let start_end =
        start_pause_end(server, config, ttl).max(loading_pause_end(server, config, now));
    let end = promotion_end.max(start_end).filter(|&end| end > now)?;
    Some(if promotion_end > start_end {
        Pause::AfterPromotion(end - now)
    } else {
        Pause::AfterStart(end - now)
    })
}

/// Behind a plain URL nobody says when a replica was promoted. A client that sees its name lead to
/// one counts from then.
fn moved_name_pause_end(server: &ServerInfo, config: &Config) -> Option<BootInstant> {
    let has_own_sources =
        server.mode == ServerMode::Cluster || matches!(config.topology, Topology::Sentinel(_));
    match server.origin {
        ServerOrigin::Replaced { first_seen, .. } if server.was_promoted() && !has_own_sources => {
            Some(first_seen + config.restart_grace.unwrap_or(MAX_TRUST))
        }
        _ => None,
    }
}

fn start_pause_end(server: &ServerInfo, config: &Config, ttl: Duration) -> Option<BootInstant> {
    let least = match server.mode {
        _ if !server.is_local() => START_PAUSE,
        ServerMode::Cluster => TIME_TO_NOTICE_IN_CLUSTER,
        _ => TIME_TO_NOTICE,
    };
    match (server.origin, config.restart_grace) {
        (ServerOrigin::Unknown, _) => None,
        (ServerOrigin::First { first_seen, started_by }, Some(grace)) => {
            Some(started_by.unwrap_or(first_seen) + grace)
        }
        (ServerOrigin::Replaced { first_seen, started_by }, Some(grace)) => {
            Some((started_by.unwrap_or(first_seen) + grace).max(first_seen + grace.min(least)))
        }
        // Its data is its predecessor's, however young the process is.
        (_, None) if server.was_promoted() => None,
        (ServerOrigin::First { .. }, None) if server.is_new_test_server => None,
        (ServerOrigin::First { started_by, .. }, None) => Some(started_by? + least),
        // It may have run for long at another address, so its age says nothing. And without an
        // append-only file the old leases are gone, which were probably as long as this one.
        (ServerOrigin::Replaced { first_seen, .. }, None) => {
            Some(first_seen + if server.has_append_only_file { least } else { least.max(ttl) })
        }
    }
}

/// Loading can outlast the pause after a start, and holders cannot learn what is lost until it ends.
fn loading_pause_end(
    server: &ServerInfo,
    config: &Config,
    now: BootInstant,
) -> Option<BootInstant> {
    let ended_by = match server.loading {
        Loading::NotSeen => return None,
        Loading::UnderWay => now,
        Loading::EndedBy(instant) => instant,
    };
    Some(ended_by + config.restart_grace.map_or(TIME_TO_NOTICE, |grace| grace.min(TIME_TO_NOTICE)))
}
