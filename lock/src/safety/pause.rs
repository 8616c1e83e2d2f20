//! When a server must not grant yet, because leases that it lacks may still run.

use std::ops::Range;
use std::time::Duration;

use super::replicas::{MAX_TRUST, ReplicaState};
use super::server_info::{Loading, ServerInfo, ServerMode, ServerOrigin};
use super::stamp::{Stamp, StampCause};
use crate::config::{Config, Topology};
use crate::sys::BootInstant;

/// How old a server must be before it grants. It is the default `ttl`, so that by then even a holder
/// that cannot reach Redis has given up.
const START_PAUSE: Duration = Duration::from_secs(10);
/// A holder that can reach Redis notices lost data within this time. It is also the pause on this host,
/// where a first try must stay quick.
const TIME_TO_NOTICE: Duration = Duration::from_secs(2);
/// A cluster's primary answers no renewal in its first 2 s, and the holder then needs time to ask again.
const TIME_TO_NOTICE_IN_CLUSTER: Duration = Duration::from_secs(3);
/// Sentinel leaves a deposed primary up for some 10 s. A proxy may lead to either server for that long, and
/// the old one's holders then need time to notice.
const MOVED_NAME_PAUSE: Duration = Duration::from_millis(12_500);

/// Why a server grants nothing yet, and for how long.
#[derive(Debug, PartialEq)]
pub(crate) enum Pause {
    AfterStart(Duration),
    AfterPromotion(Duration),
    /// The same behind Sentinel, while it is not known when that pause ends.
    AfterUntimedPromotion,
    /// Only its stamp is recent, and what caused that may be long past. Every call waits this out.
    ForStamp(Range<BootInstant>),
}

/// Whether a server must not grant a lease of `ttl` yet. Renewals never pause: they take no lock away.
pub(crate) fn pause(
    server: &ServerInfo,
    state: &ReplicaState,
    stamp: Option<Stamp>,
    config: &Config,
    ttl: Duration,
    now: BootInstant,
) -> Option<Pause> {
    let promotion_end = state.promotion_pause_end.max(moved_name_pause_end(server, config));
    let start_end =
        start_pause_end(server, config, ttl).max(loading_pause_end(server, config, now));
    let for_stamp = stamp.and_then(|stamp| stamp_pause(server, stamp, config, ttl));
    let (other_end, stamp_end) =
        (promotion_end.max(start_end), for_stamp.as_ref().map(|it| it.end));
    let left = other_end.max(stamp_end).filter(|&end| end > now)? - now;
    Some(match for_stamp {
        Some(pause) if other_end <= Some(now) && pause.contains(&now) => Pause::ForStamp(pause),
        _ if promotion_end == Some(BootInstant::NEVER) => Pause::AfterUntimedPromotion,
        _ if promotion_end > start_end.max(Some(now)) => Pause::AfterPromotion(left),
        _ => Pause::AfterStart(left),
    })
}

/// The pause that a client would make which had seen what caused the stamp. Only the `ttl` after a restart can be
/// longer than a call is made to wait, and this is then the last part of it.
pub(crate) fn stamp_pause(
    server: &ServerInfo,
    stamp: Stamp,
    config: &Config,
    ttl: Duration,
) -> Option<Range<BootInstant>> {
    let longest = MOVED_NAME_PAUSE.max(config.restart_grace.unwrap_or_default());
    let noticed = stamp.written_by + time_to_notice(config);
    let end = match (stamp.cause, config.restart_grace) {
        (_, Some(Duration::ZERO)) => return None,
        (StampCause::Missing, None) if server.is_new_test_server => return None,
        (StampCause::Promotion, _) if !has_own_sources(server, config) => {
            stamp.written_by + longest
        }
        (StampCause::Restart, None) if !server.has_append_only_file => {
            let started_by = server.started_by().unwrap_or(stamp.written_by);
            noticed.max(started_by.min(stamp.written_by) + ttl)
        }
        _ => noticed,
    };
    Some(stamp.written_by.max(end - longest)..end)
}

/// Whether sentinels or a cluster's nodes say who the primary is.
fn has_own_sources(server: &ServerInfo, config: &Config) -> bool {
    server.mode == ServerMode::Cluster || matches!(config.topology, Topology::Sentinel(_))
}

fn time_to_notice(config: &Config) -> Duration {
    config.restart_grace.map_or(TIME_TO_NOTICE, |grace| grace.min(TIME_TO_NOTICE))
}

/// Behind a plain URL nobody says when a replica was promoted. A client that sees its name lead to
/// one counts from then.
fn moved_name_pause_end(server: &ServerInfo, config: &Config) -> Option<BootInstant> {
    match server.origin {
        ServerOrigin::Replaced { first_seen, .. }
            if server.was_promoted() && !has_own_sources(server, config) =>
        {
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
    Some(ended_by + time_to_notice(config))
}
