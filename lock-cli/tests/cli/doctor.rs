//! `doctor`.

use std::time::Duration;

use kit::{Admin, Deployment, Relay, Server, Service, StandIn, Topology};
use serde_json::Value;

use crate::support::typed;

struct Report(Vec<Value>);

impl Report {
    /// Also checks what holds of every report.
    #[track_caller]
    fn of(url: &str, line: &str) -> Self {
        let done = typed(url, &format!("{line} --json"));
        let findings: Vec<Value> = serde_json::from_str(&done.out).unwrap();
        for finding in &findings {
            assert_eq!(finding["verdict"] == "ok", finding["remedy"].is_null(), "{finding}");
        }
        let failed = findings.iter().any(|it| it["verdict"] == "failed");
        assert_eq!(done.status, i32::from(failed), "{done:?}");
        Self(findings)
    }

    /// The verdicts of one check, sorted.
    fn verdicts(&self, check: &str) -> String {
        let findings = self.0.iter().filter(|it| it["check"] == check);
        let mut verdicts: Vec<_> = findings.map(|it| it["verdict"].as_str().unwrap()).collect();
        verdicts.sort_unstable();
        verdicts.join(" ")
    }
}

#[track_caller]
fn verdicts(url: &str, check: &str) -> String {
    Report::of(url, "doctor").verdicts(check)
}

#[test]
fn a_sound_server_passes_and_keeps_no_trace() {
    let server = Server::start_with(["--appendonly", "yes", "--appendfsync", "always"]);
    let report = Report::of(&server.url(), "doctor");
    for check in
        ["connection", "eviction", "persistence", "replicas", "scripts", "messages", "listing"]
    {
        assert_eq!(report.verdicts(check), "ok", "{:?}", report.0);
    }
    assert_eq!(server.keys(), [""; 0]);
}

#[test]
fn a_server_that_forgets_is_a_warning_with_a_remedy() {
    let server = Server::start();
    assert!(typed(&server.url(), "doctor").ok().contains("remedy: put restart_grace"));
    let report = Report::of(&format!("{}?restart_grace=1h", server.url()), "doctor");
    assert_eq!([report.verdicts("persistence"), report.verdicts("scripts")], ["warning", "ok"]);
    let covered = format!("{}?restart_grace=100ms", server.url());
    kit::until("the pause is over", || {
        Report::of(&covered, "doctor").verdicts("persistence") == "ok"
    });
}

#[test]
fn distance_and_silence_are_reported() {
    let server = Server::start();
    let relay = Relay::to(server.port());
    relay.delay(Duration::from_millis(55));
    assert_eq!(verdicts(&relay.url(), "latency"), "warning");
    relay.swallow();
    assert_eq!(verdicts(&format!("{}?timeout=100ms", relay.url()), "connection"), "failed");
}

#[test]
fn every_primary_is_checked_though_one_evicts() {
    let cluster = Deployment::start(Topology::Cluster);
    let evicting = cluster.primaries()[1];
    evicting.run(&["CONFIG", "SET", "maxmemory", "1gb"]);
    evicting.run(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]);
    let report = Report::of(&cluster.url(), "doctor");
    assert_eq!(report.verdicts("eviction"), "failed ok ok");
    assert_eq!(report.verdicts("scripts"), "ok ok ok", "{:?}", report.0);
    assert_eq!(verdicts(&cluster.url_with("allow_eviction=true"), "eviction"), "ok ok warning");
    assert_eq!(verdicts(&cluster.url_with("replicas=0"), "replicas"), "failed failed failed");
    assert!(cluster.primaries().iter().all(|it| it.keys().is_empty()));
}

#[test]
fn hosted_services_get_the_verdicts_that_their_locks_bear_out() {
    for (service, query, [replicas, scripts, messages]) in [
        (Service::ElastiCacheServerless, "", ["failed", "failed", ""]),
        (Service::ElastiCacheServerless, "?replicas=0", ["warning", "ok", "warning"]),
        (Service::RedisCloud, "", ["ok", "ok", "warning"]),
        (Service::AzureCache, "", ["ok", "ok", "ok"]),
    ] {
        let stand_in = StandIn::start(service);
        let report = Report::of(&(stand_in.url() + query), "doctor");
        let found = ["eviction", "replicas", "scripts", "messages"].map(|it| report.verdicts(it));
        assert_eq!(found, ["ok", replicas, scripts, messages], "{service:?}: {:?}", report.0);
    }
}

#[test]
fn replicas_that_cannot_confirm_fail() {
    let server = Server::start();
    let report = Report::of(&format!("{}?replicas=1", server.url()), "doctor");
    assert_eq!([report.verdicts("replicas"), report.verdicts("scripts")], ["failed"; 2]);
    assert_eq!(server.keys(), [""; 0]);
}

#[test]
fn a_missing_replica_is_a_warning() {
    let deployment = Deployment::start(Topology::Cluster);
    deployment.cut_off("k");
    let mut found =
        Vec::from_iter(verdicts(&deployment.url(), "replicas").split(' ').map(str::to_owned));
    found.sort();
    assert_eq!(found, ["ok", "ok", "warning"]);
}

#[test]
fn a_quorum_that_lacks_one_server_is_a_warning() {
    let quorum = Deployment::start(Topology::Quorum(3));
    quorum.servers()[0].pause();
    let found = verdicts(&quorum.url_with("timeout=1s"), "connection");
    assert!(found.ends_with("ok ok warning"), "{found}");
}

#[test]
fn each_missing_right_is_found_and_leaves_no_key() {
    let server = Server::start();
    let url = format!("redis://ann:pw@127.0.0.1:{}", server.port());
    let restrict = |rules: &str| {
        let line = format!("ACL SETUSER ann reset on >pw ~* &* +@all {rules}");
        server.run(&Vec::from_iter(line.split(' ')));
    };
    // The scripts are cached from here on.
    assert_eq!(verdicts(&server.url(), "scripts"), "ok");
    let needed = "eval evalsha del exists get hdel hget hset pexpire pttl set time zadd \
        zcard zcount zpopmin zrange zrangebyscore zrank zrem zremrangebyscore zscore";
    for command in needed.split(' ') {
        restrict(&format!("-{command}"));
        assert_eq!(verdicts(&url, "scripts"), "failed", "{command}");
        assert_eq!(server.keys(), [""; 0], "{command}");
    }
    for (rules, check, verdict) in [
        ("resetchannels", "messages", "warning"),
        ("-publish", "messages", "warning"),
        ("-scan", "listing", "warning"),
        ("-@dangerous", "eviction", "failed"),
        ("resetkeys ~job:*", "scripts", "failed"),
    ] {
        restrict(rules);
        assert_eq!(verdicts(&url, check), verdict, "{rules}");
    }
    assert_eq!(Report::of(&url, "doctor job:").verdicts("scripts"), "ok");
}
