//! Primaries and their replicas.

use crate::{Admin, Server, Wait};

/// The pings move the replication offset, without which a cluster does not list a replica.
pub(super) const QUICK: &str = "--repl-diskless-sync yes --repl-diskless-sync-delay 0 \
    --repl-diskless-load swapdb --repl-ping-replica-period 1";

/// Makes all the other `servers` replicas of `primary`, for good, and waits until they are in step.
pub(super) fn follow(primary: &Server, servers: &[Server], wait: Wait) {
    let port = primary.port();
    for replica in servers.iter().filter(|server| server.port() != port) {
        replica.run(&["REPLICAOF", "127.0.0.1", &port.to_string()]);
        replica.run(&["CONFIG", "REWRITE"]);
    }
    wait.until("the replicas confirm a write", || {
        let mut pipeline = redis::pipe();
        pipeline.publish("kit", "").ignore();
        pipeline.cmd("WAIT").arg(servers.len() - 1).arg(100);
        let confirmed = primary.connect().and_then(|mut to| pipeline.query(&mut to));
        confirmed.ok() == Some((servers.len() - 1,))
    });
}

/// Whether `replica` has synced, and follows its primary.
pub fn is_linked(replica: &Server) -> bool {
    replica.info("master_link_status").as_deref() == Some("up")
}

/// With a login that its primary refuses, `replica` cannot sync. It still answers everyone else.
pub(super) fn break_link(replica: &Server) {
    replica.run(&["CONFIG", "SET", "masteruser", "nobody"]);
    replica.run(&["CONFIG", "SET", "masterauth", "wrong"]);
    replica.run(&["CLIENT", "KILL", "TYPE", "master"]);
}

pub(super) fn mend_link(replica: &Server) {
    let (_, user): (String, String) = replica.query(&["CONFIG", "GET", "masteruser"]);
    if user == "nobody" {
        replica.run(&["CONFIG", "SET", "masteruser", ""]);
        replica.run(&["CONFIG", "SET", "masterauth", ""]);
        // A promotion may have saved the wrong login.
        replica.run(&["CONFIG", "REWRITE"]);
    }
}

pub(super) fn refuse_replicas(primary: &Server) {
    primary.run(&["ACL", "SETUSER", "default", "-psync", "-sync"]);
    primary.run(&["CLIENT", "KILL", "TYPE", "replica"]);
}

pub(super) fn accept_replicas(primary: &Server) {
    // A replica that was refused PSYNC would fall back to SYNC, and never confirm a write.
    primary.run(&["ACL", "SETUSER", "default", "+psync"]);
}
