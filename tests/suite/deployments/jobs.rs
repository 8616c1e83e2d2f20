//! A `min_hold`, a done mark and a latch's count outlive their lease, and no one fault takes them back.
//!
//! Each caller is a new client, as under cron.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use kit::{Admin, Deployment, Fault, Network, Relay, Server, Topology, until};
use redis_synchronized::ErrorKind::{Busy, Unavailable};
use redis_synchronized::{Client, Error, Guard, LockOptions, Mutex, OwnedGuard, State};

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);
// They are in the slot of `KEY`.
const NIGHTLY: &str = "{lock:a}nightly";
const LATCH: &str = "{lock:a}latch";

fn nightly(client: &Client) -> Mutex {
    client.mutex(NIGHTLY).min_hold(HOUR)
}

fn start_once(client: &Client) -> OwnedGuard {
    client.mutex(KEY).with_options(LockOptions::new().once(HOUR)).lock_owned().unwrap()
}

fn succeed(_: &Guard) -> Result<(), Error> {
    Ok(())
}

/// Three hosts write while the primary is cut off by `cut`, which leads to a failover.
fn nothing_is_taken_back(deployment: &Deployment, cut: impl FnOnce(&Server)) {
    let (old, runs) = (deployment.primary_of(KEY), AtomicU32::new(0));
    let replicas = deployment.replicas_of(old);
    let running = start_once(&deployment.client());
    cut(old);
    let (marked, counted) = thread::scope(|scope| {
        scope.spawn(|| {
            let job = nightly(&deployment.client()).wait(Duration::from_secs(120));
            job.run(|_| Ok::<_, Error>(runs.fetch_add(1, SeqCst))).unwrap();
        });
        let counted = scope.spawn(|| deployment.client().latch(LATCH, 2).count_down("east"));
        (running.mark_done(), counted.join().unwrap())
    });
    let is_promoted = |replica: &&&Server| replica.is_primary();
    let new = deployment.wait().until_some("it fails over", || replicas.iter().find(is_promoted));

    let late = new.client();
    let next = deployment.wait().until_some("the new primary grants", || {
        late.once(KEY, HOUR).wait(PROMPTLY).run(succeed).ok()
    });
    assert!(marked.is_err() || next.is_none(), "a job that was confirmed as done ran again");
    assert_kind(nightly(&late).wait(ms(0)).lock(), Busy);
    assert_eq!(runs.into_inner(), 1);
    assert_eq!((counted, late.latch(LATCH, 2).count()), (Ok(1), Ok(1)), "a count was lost");
}

fn set_on_sentinels(deployment: &Deployment, name: &str, value: &str) {
    for sentinel in deployment.sentinels() {
        sentinel.run(&["SENTINEL", "SET", Deployment::SERVICE, name, value]);
    }
}

#[test]
fn a_stock_primary_is_cut_off_from_its_replica_and_the_sentinels() {
    let deployment = Deployment::start_stock(Topology::Sentinel, 1);
    // After a split vote, which a busy machine makes likely, the next election would be in six minutes.
    set_on_sentinels(&deployment, "failover-timeout", "5000");
    let network = Network::prepare(&deployment);
    nothing_is_taken_back(&deployment, |primary| {
        network.split(&deployment, &[primary.port()]);
        deployment.cut_off(KEY);
    });
}

#[test]
fn a_primary_is_cut_off_from_its_replicas_and_from_one_sentinel_whose_quorum_is_one() {
    let deployment = Deployment::start(Topology::Sentinel);
    set_on_sentinels(&deployment, "quorum", "1");
    set_on_sentinels(&deployment, "down-after-milliseconds", "8000");
    let network = Network::prepare(&deployment);
    nothing_is_taken_back(&deployment, |primary| {
        network.hide(primary, &deployment.sentinels()[2]);
        deployment.cut_off(KEY);
    });
}

#[test]
fn a_stock_primary_is_cut_off_from_its_cluster() {
    let deployment = Deployment::start_stock(Topology::Cluster, 1);
    let network = Network::prepare(&deployment);
    nothing_is_taken_back(&deployment, |primary| drop(network.isolate(&deployment, primary)));
}

fn jobs_run_while_a_replica_is_dead(topology: Topology) {
    let deployment = Deployment::start_stock(topology, 1);
    deployment.replicas_of(deployment.primary_of(KEY))[0].stop();
    thread::scope(|scope| {
        let host = || nightly(&deployment.client()).try_lock().unwrap().is_some();
        let hosts = [(); 3].map(|()| scope.spawn(host));
        scope.spawn(|| assert_eq!(deployment.client().latch(LATCH, 2).count_down("east"), Ok(1)));
        assert_eq!(deployment.client().once(KEY, HOUR).try_run(succeed), Ok(Some(())));
        assert_eq!(hosts.map(|host| u32::from(host.join().unwrap())).iter().sum::<u32>(), 1);
    });
}

#[test]
fn jobs_run_behind_sentinel_while_a_replica_is_dead() {
    jobs_run_while_a_replica_is_dead(Topology::Sentinel);
}

#[test]
fn jobs_run_on_a_cluster_while_a_replica_is_dead() {
    jobs_run_while_a_replica_is_dead(Topology::Cluster);
}

#[test]
fn jobs_run_behind_a_plain_url_while_a_replica_is_dead() {
    jobs_run_while_a_replica_is_dead(Topology::Replicated);
}

#[test]
fn a_job_that_only_tries_waits_out_the_pause_after_a_restart_or_a_failover() {
    let (server, sentinel) = (Server::start(), Deployment::start(Topology::Sentinel));
    server.restart();
    let after_restart = connect(&server.url(), "restart_grace=4");
    assert_fails(after_restart.mutex(KEY).try_lock(), Unavailable, cause::JUST_STARTED);
    assert!(nightly(&after_restart).try_lock().unwrap().is_some());

    sentinel.fail_over(KEY);
    sentinel.await_majority();
    assert_eq!(sentinel.client().once(KEY, HOUR).try_run(succeed), Ok(Some(())));
}

#[test]
fn a_job_waits_out_a_pause_only_for_max_outage() {
    let server = Server::start();
    let client = connect(&server.url(), "restart_grace=1h&max_outage=1s");
    assert_fails(nightly(&client).try_lock(), Unavailable, cause::JUST_STARTED);
}

#[test]
fn a_job_that_ends_while_its_slot_moves_keeps_its_lock_until_it_is_marked() {
    let deployment = Deployment::start(Topology::ClusterWithoutReplicas);
    let client = deployment.client();
    let options = LockOptions::new().once(HOUR).ttl(TTL * 2);
    let running = client.mutex(KEY).with_options(options).lock_owned().unwrap();
    let slot_move = deployment.move_slot(KEY);
    let marking = thread::spawn(move || running.mark_done());
    let renewals = client.stats().renewals;
    until("it has outlived its ttl", || {
        client.stats().renewals > renewals + 5 || marking.is_finished()
    });
    slot_move.finish();
    outcome(marking).unwrap();
    assert_eq!(deployment.client().once(KEY, HOUR).run(succeed), Ok(None));
}

/// A quorum of three, whose last member had a rival's token when the job was granted, and so lacks its mark.
fn done_on_two_members() -> Deployment {
    let quorum = Deployment::start(Topology::Quorum(3));
    let last = &quorum.servers()[2];
    let rival = hold(&last.client());
    assert_eq!(quorum.client().once(KEY, HOUR).run(succeed), Ok(Some(())));
    rival.unlock().unwrap();
    quorum
}

#[test]
fn one_members_done_mark_decides() {
    let quorum = done_on_two_members();
    let [first, marked, last] = quorum.servers() else { unreachable!() };
    let attempt =
        |url: &str| Client::connect(url).unwrap().once(KEY, HOUR).wait(PROMPTLY).run(succeed);
    first.stop();
    assert_eq!(attempt(&quorum.url()), Ok(None));

    first.restart_empty();
    let distant = Relay::to(marked.port());
    distant.delay(ms(100));
    let url = quorum.url_through(&[first.port(), distant.port(), last.port()], "restart_grace=0");
    assert_eq!(attempt(&url), Ok(None));
    let client = Client::connect(&url).unwrap();
    let status = client.status(KEY).unwrap();
    assert!(matches!(status.state, State::Done { .. }), "{status:?}");

    let trap = distant.always(is::release, Fault::CutBefore);
    assert_fails(client.force_unlock(&status), Unavailable, "still counts");
    trap.lift();
    assert_eq!((client.force_unlock(&status), attempt(&url)), (Ok(true), Ok(Some(()))));
}

#[test]
fn a_vote_that_stays_split_ends_a_wait_with_no_limit_after_max_outage() {
    let quorum = Deployment::start(Topology::Quorum(3));
    let _on_one_member = hold(&quorum.servers()[0].client());
    quorum.servers()[1].stop();
    let client = Client::connect(&quorum.url_with("max_outage=300ms")).unwrap();
    assert_fails(outcome(wait_for(client.mutex(KEY))), Unavailable, "majority");
}
