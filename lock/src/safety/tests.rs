//! The rules, one by one. Times are in seconds.

use std::time::Duration;

use redis::InfoDict;

use super::replicas::ReplicaState;
use super::*;
use crate::config::Config;
use crate::sys::BootInstant;

const PROMOTED: &str = "master_replid2:abc\ntotal_net_repl_input_bytes:9";

fn at(seconds: f64) -> BootInstant {
    BootInstant::BOOT + Duration::from_secs(1000) + Duration::from_secs_f64(seconds)
}

fn config(url: &str) -> Config {
    Config::parse(url).unwrap()
}

fn well(evidence: f64) -> Option<PrimaryStatus> {
    Some(PrimaryStatus::Proven(PrimaryProof::new(at(evidence), MAX_TRUST)))
}

/// How many replicas a write waits for, and whether it rests on a primary proof.
fn waits_for(state: &ReplicaState, now: f64) -> (u32, bool) {
    let confirmation = state.confirmation(&config("redis://host"), at(now));
    (confirmation.replicas, confirmation.proof.is_some())
}

/// One of two replicas is missing, and the primary was proven at 0 s.
fn proven() -> ReplicaState {
    let mut state = ReplicaState::default();
    state.update(ReplicaCount::new(2, 1), well(0.0), at(0.0));
    state
}

#[test]
fn a_missing_replica_is_waited_for_unless_the_primary_is_proven() {
    for status in [None, Some(PrimaryStatus::Unknown), Some(PrimaryStatus::Deposed)] {
        let mut state = ReplicaState::default();
        state.update(ReplicaCount::new(2, 1), status, at(0.0));
        assert_eq!(waits_for(&state, 0.0), (2, false));
    }
    assert_eq!(waits_for(&proven(), 0.0), (1, true));
}

#[test]
fn a_proof_runs_out_unless_the_sources_repeat_it() {
    let mut state = proven();
    state.update(ReplicaCount::new(2, 1), Some(PrimaryStatus::Unknown), at(5.0));
    assert_eq!((waits_for(&state, 6.6), waits_for(&state, 6.7)), ((1, true), (2, false)));
    state.update(ReplicaCount::new(2, 1), well(7.0), at(7.0));
    assert_eq!(waits_for(&state, 7.0), (1, true));
}

#[test]
fn a_proof_lasts_ten_seconds_at_most() {
    assert_eq!(PrimaryProof::new(at(0.0), Duration::from_secs(30)).end(), at(10.0));
}

#[test]
fn word_of_a_failover_ends_a_proof_at_once() {
    let mut state = proven();
    state.update(ReplicaCount::new(2, 1), Some(PrimaryStatus::Deposed), at(1.0));
    assert_eq!(waits_for(&state, 1.0), (2, false));
}

#[test]
fn a_proof_does_not_cover_a_replica_that_drops_out_later() {
    let mut state = proven();
    assert!(!state.needs_proof(ReplicaCount::new(2, 1), at(0.5)));
    assert!(state.needs_proof(ReplicaCount::new(2, 1), at(1.0)));
    assert!(state.needs_proof(ReplicaCount::new(2, 0), at(0.5)));
    state.update(ReplicaCount::new(2, 0), Some(PrimaryStatus::Unknown), at(0.5));
    assert_eq!(waits_for(&state, 0.5), (1, true));
}

#[test]
fn a_replica_that_is_back_is_waited_for_again() {
    let mut state = proven();
    state.update(ReplicaCount::new(2, 2), None, at(1.0));
    assert_eq!(waits_for(&state, 1.0), (2, false));
}

#[test]
fn the_replicas_setting_takes_no_proof() {
    let confirmation = proven().confirmation(&config("redis://host?replicas=2"), at(0.0));
    assert_eq!(confirmation, Confirmation { replicas: 2, proof: None });
}

/// What a client knows that has seen each of `runs` in turn at one address, the last at 0 s.
fn seen(runs: &[&str], distance: Distance) -> ServerInfo {
    let mut server = ServerInfo::default();
    for (run_id, fields) in runs.iter().enumerate() {
        server.record_info(
            &InfoDict::new(&format!("run_id:{run_id}\n{fields}")),
            distance,
            at(0.0),
        );
    }
    server
}

/// For how many seconds from 0 s it grants no lease of `ttl` seconds.
fn pause_of(server: &ServerInfo, url: &str, ttl: u64) -> u64 {
    match pause(
        server,
        &ReplicaState::default(),
        None,
        &config(url),
        Duration::from_secs(ttl),
        at(0.0),
    ) {
        Some(Pause::AfterStart(left) | Pause::AfterPromotion(left)) => left.as_secs(),
        Some(Pause::ForStamp(_) | Pause::AfterUntimedPromotion) | None => 0,
    }
}

#[test]
fn a_new_client_waits_until_the_server_is_ten_seconds_old_or_two_on_this_host() {
    let pause = |fields, distance| pause_of(&seen(&[fields], distance), "redis://host", 60);
    assert_eq!(pause("uptime_in_seconds:0", Distance::Remote), 10);
    assert_eq!(pause("uptime_in_seconds:0", Distance::Local), 2);
    assert_eq!(pause("uptime_in_seconds:0\nredis_mode:cluster", Distance::Local), 3);
    assert_eq!(pause("uptime_in_seconds:5", Distance::Remote), 6, "Redis may count one too many");
    assert_eq!(pause("uptime_in_seconds:11", Distance::Remote), 0);
    assert_eq!(pause("", Distance::Remote), 0, "it does not give its age");
}

#[test]
fn an_old_client_counts_from_its_first_sight_and_without_aof_waits_out_a_longer_ttl() {
    let pause = |fields, ttl| pause_of(&seen(&["", fields], Distance::Remote), "redis://host", ttl);
    assert_eq!(pause("uptime_in_seconds:500", 1), 10);
    assert_eq!(pause("uptime_in_seconds:0", 3600), 3600);
    assert_eq!(pause("uptime_in_seconds:0\naof_enabled:1", 3600), 10);
}

#[test]
fn a_promoted_replica_is_no_restart_but_a_moved_name_pauses() {
    let server = seen(&["", &format!("uptime_in_seconds:0\n{PROMOTED}")], Distance::Local);
    assert_eq!(pause_of(&server, "redis+sentinel://host/name", 60), 0);
    assert_eq!(pause_of(&server, "redis://host", 60), 10);
    assert_eq!(pause_of(&server, "redis://host?restart_grace=60", 60), 60);
    let in_cluster = seen(&["", &format!("redis_mode:cluster\n{PROMOTED}")], Distance::Remote);
    assert_eq!(pause_of(&in_cluster, "redis://host", 60), 0);
    let redis_6 = "master_replid2:abc\nredis_version:6.2.6\nsecond_repl_offset:51";
    assert_eq!(pause_of(&seen(&["", redis_6], Distance::Remote), "redis://host", 60), 10);
}

#[test]
fn a_stamp_pauses_by_its_cause_and_restart_grace_only_lengthens_that_for_a_promotion() {
    let pause = |cause: &str, fields, url| {
        let (server, stamp) =
            (seen(&[fields], Distance::Remote), Stamp::new(cause.as_bytes(), at(0.0)));
        let pause = stamp_pause(&server, stamp, &config(url), Duration::from_secs(60));
        pause.map(|pause| [pause.start, pause.end].map(|it| (it - at(0.0)).as_secs_f64()))
    };
    let (old, young) = ("uptime_in_seconds:500", "uptime_in_seconds:0");
    for (cause, fields, url, expected) in [
        ("missing", old, "redis://host", Some([0.0, 2.0])),
        ("missing", old, "redis://host?restart_grace=60", Some([0.0, 2.0])),
        ("promotion", old, "redis+sentinel://host/name", Some([0.0, 2.0])),
        ("promotion", old, "redis://host", Some([0.0, 12.5])),
        ("promotion", old, "redis://host?restart_grace=5", Some([0.0, 12.5])),
        ("promotion", old, "redis://host?restart_grace=30", Some([0.0, 30.0])),
        ("promotion", old, "redis://host?restart_grace=0", None),
        ("restart", old, "redis://host", Some([0.0, 2.0])),
        ("restart", young, "redis://host", Some([47.5, 60.0])),
        ("restart", "uptime_in_seconds:0\naof_enabled:1", "redis://host", Some([0.0, 2.0])),
    ] {
        assert_eq!(pause(cause, fields, url), expected, "{cause} {fields} {url}");
    }
}

#[test]
fn a_restart_from_a_snapshot_and_a_replica_that_never_synced_are_restarts() {
    for fields in [
        "master_replid2:abc\ntotal_net_repl_input_bytes:0",
        "master_replid2:abc\nredis_version:7.0.0\nsecond_repl_offset:51",
        "master_replid2:000\nrole:slave",
        "master_replid2:abc\nredis_version:6.2.6\nsecond_repl_offset:1",
    ] {
        let server = seen(&[&format!("uptime_in_seconds:0\n{fields}")], Distance::Remote);
        assert_eq!(pause_of(&server, "redis+sentinel://host/name", 1), 10, "{fields}");
    }
}

#[test]
fn restart_grace_replaces_the_pause_and_goes_by_the_servers_age_not_this_hosts() {
    let young = seen(&["", "uptime_in_seconds:0"], Distance::Remote);
    assert_eq!(pause_of(&young, "redis://host?restart_grace=0", 60), 0);
    assert_eq!(pause_of(&young, "redis://host?restart_grace=30", 60), 30);
    // This host booted 1000 s ago, which is less than the grace.
    let old = seen(&["uptime_in_seconds:9000"], Distance::Remote);
    assert_eq!(pause_of(&old, "redis://host?restart_grace=1h", 60), 0);
}

#[test]
fn the_pause_goes_on_for_two_seconds_after_a_primary_has_loaded_its_data() {
    let mut server = seen(&["uptime_in_seconds:500\nloading:1"], Distance::Remote);
    assert_eq!(pause_of(&server, "redis://host", 60), 2);
    assert_eq!(pause_of(&server, "redis://host?restart_grace=0", 60), 0);
    server.record_persistence(&InfoDict::new("loading:0"), at(5.0));
    server.record_persistence(&InfoDict::new("loading:0"), at(6.0));
    assert_eq!(pause_of(&server, "redis://host", 60), 7);

    let replica = seen(&["uptime_in_seconds:500\nloading:1\nrole:slave"], Distance::Remote);
    assert_eq!(pause_of(&replica, "redis://host", 60), 0);
}

#[test]
fn grants_pause_after_a_promotion() {
    let (mut state, server) = (ReplicaState::default(), ServerInfo::default());
    state.pause_grants_until(at(10.0));
    let pause = |now| pause(&server, &state, None, &config("redis://host"), MAX_TRUST, at(now));
    assert_eq!(
        (pause(4.0), pause(10.0)),
        (Some(Pause::AfterPromotion(Duration::from_secs(6))), None)
    );
}
