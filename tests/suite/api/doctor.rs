//! `doctor` says that every kind of lock works, so it must have tried each.

use kit::{Admin, Relay, Server};
use redis_synchronized::{Client, Verdict};

use crate::support::is;

#[test]
fn it_runs_the_scripts_of_upgrades_barriers_jobs_and_latches_and_leaves_no_key() {
    let server = Server::start();
    let relay = Relay::to(server.port());
    let findings = Client::builder(&relay.url()).doctor("lock:");
    assert!(findings.iter().all(|finding| finding.verdict < Verdict::Failed), "{findings:?}");
    let requests = relay.requests();
    let kinds = [is::upgrade, is::arrival, is::mark_done, is::latch];
    assert_eq!(kinds.map(|kind| requests.iter().any(kind)), [true; 4]);
    assert_eq!(server.keys(), [""; 0]);
}
