//! Failovers on servers with stock settings, as a client meets them that has just started.

use std::thread;
use std::time::Duration;

use kit::{Admin, Deployment, Fault, Relay, Topology, until};
use redis_synchronized::Client;

use super::until_left_out;
use crate::support::jobs::Jobs;
use crate::support::*;

/// Promotes the replica behind a plain URL and leaves the old primary up, while jobs start on two hosts.
/// The name moves at once for one, and after `lag` for the other.
fn jobs_on_both_sides(lag: Duration, query: &str) {
    let deployment = Deployment::start_stock(Topology::Replicated, 1);
    let [old, new] = deployment.servers() else { unreachable!() };
    let names = [Relay::to(old.port()), Relay::to(old.port())];
    let urls = names.each_ref().map(|name| format!("{}?{query}", name.url()));
    Jobs::run_during(&urls, |jobs| {
        jobs.until_one_finishes();
        deployment.promote(KEY, new);
        names[0].retarget(new.port());
        thread::sleep(lag);
        names[1].retarget(new.port());
        until("jobs run on the new primary", || token(new).is_some());
        jobs.until_one_finishes();
    });
}

#[test]
fn jobs_do_not_overlap_while_a_name_leads_to_both_primaries() {
    jobs_on_both_sides(Duration::from_secs(9), "");
}

#[test]
#[ignore = "run by scripts/release"]
fn restart_grace_covers_a_name_that_lags_for_longer() {
    jobs_on_both_sides(Duration::from_secs(18), "restart_grace=28s");
}

#[test]
fn a_holder_that_follows_the_name_keeps_clients_off_the_old_primary() {
    // Clients that can reach the replica's own address would see that it was promoted.
    let out_of_reach = ["--replica-announce-port", "1"];
    let deployment = Deployment::start_stock_with(Topology::Replicated, 1, &out_of_reach);
    let [old, new] = deployment.servers() else { unreachable!() };
    let name = Relay::to(old.port());
    let held = connect(&name.url(), "").mutex(KEY).ttl(TTL * 3).lock_owned().unwrap();
    let lagging = Relay::to(old.port());
    let waiter = wait_for(connect(&lagging.url(), "").mutex(KEY));
    until_queued(&old.client(), 1);

    deployment.promote(KEY, new);
    name.retarget(new.port());
    until("the holder has moved", || new.pttl(KEY) > old.pttl(KEY) + 1000);
    let newcomer = wait_for(connect(&lagging.url(), "").mutex(KEY));
    throughout(TTL * 5, || {
        assert!(!waiter.is_finished() && !newcomer.is_finished(), "two holders");
    });
    lagging.retarget(new.port());
    held.unlock().unwrap();
    until("one of them enters", || waiter.is_finished() || newcomer.is_finished());
}

#[test]
fn a_failback_to_a_primary_that_has_not_synced_pauses_too() {
    let deployment = Deployment::start_stock(Topology::Replicated, 1);
    let [first, second] = deployment.servers() else { unreachable!() };
    assert_free(&deployment.client());
    deployment.promote(KEY, second);
    deployment.break_replica(first);
    deployment.point_replicas_at_primary();
    let held = connect(&second.url(), "restart_grace=0").mutex(KEY).lock_owned().unwrap();

    second.stop();
    first.run(&["REPLICAOF", "NO", "ONE"]);
    let _next = first.client().mutex(KEY).try_lock_owned().unwrap().unwrap();
    assert!(!held.is_held(), "two holders");
}

#[test]
fn the_pause_outlasts_a_proof_from_sentinels_with_longer_timeouts() {
    let deployment = Deployment::start_stock(Topology::Sentinel, 1);
    let [first, second, quick] = deployment.sentinels() else { unreachable!() };
    quick.run(&["SENTINEL", "SET", Deployment::SERVICE, "down-after-milliseconds", "4000"]);
    let relays = [first, second, quick].map(|sentinel| Relay::to(sentinel.port()));
    relays[2].always(|_| true, Fault::CutBefore);
    let holder_url = deployment.url_through(&relays.each_ref().map(Relay::port), "");
    let holder = Client::connect(&holder_url).unwrap();
    assert_free(&holder);
    deployment.cut_off(KEY);
    let held = hold(&holder);
    until_left_out(&held);
    let renewals = holder.stats().renewals;
    until("the proof is fresh", || holder.stats().renewals > renewals);

    relays.iter().for_each(Relay::swallow);
    deployment.fail_over(KEY);
    deployment.await_majority();
    let rival_url = deployment.url_through(&[quick.port(), first.port(), second.port()], "");
    let rival = Client::connect(&rival_url).unwrap();
    let _next = rival.mutex(KEY).lock().unwrap();
    assert!(!held.is_held(), "two holders");
}
