//! Three sentinels that watch one primary.

use std::collections::HashMap;

use super::{Deployment, Settings};
use crate::{Admin, Server, Wait, until};

const SERVICE: &str = Deployment::SERVICE;

type Fields = HashMap<String, String>;

pub(super) fn monitor(sentinels: &[Server], primary: &Server, settings: Settings) {
    let port = primary.port().to_string();
    for sentinel in sentinels {
        sentinel.run(&["SENTINEL", "MONITOR", SERVICE, "127.0.0.1", &port, "2"]);
        if settings == Settings::Quick {
            sentinel.run(&["SENTINEL", "SET", SERVICE, "down-after-milliseconds", "1000"]);
            sentinel.run(&["SENTINEL", "SET", SERVICE, "failover-timeout", "2500"]);
        }
    }
    // Their own first greetings would take two seconds.
    for from in sentinels {
        let id: String = from.query(&["SENTINEL", "MYID"]);
        let hello = format!("127.0.0.1,{},{id},0,{SERVICE},127.0.0.1,{port},0", from.port());
        for to in sentinels.iter().filter(|to| to.port() != from.port()) {
            to.run(&["PUBLISH", "__sentinel__:hello", &hello]);
        }
    }
}

/// The port of the primary, by the word of the sentinel with the newest configuration.
pub(super) fn primary(sentinels: &[Server]) -> u16 {
    let views = sentinels.iter().filter_map(|sentinel| {
        let ask = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE];
        let epoch: u64 = view(sentinel)?["config-epoch"].parse().ok()?;
        let (_, port): (String, u16) = sentinel.try_query(&ask).ok()?;
        Some((epoch, port))
    });
    views.max().expect("no sentinel answers").1
}

/// The port of the primary, once all see it up and no failover is under way.
pub(super) fn agreed(sentinels: &[Server]) -> Option<u16> {
    let port = primary(sentinels);
    let agrees = |view: Fields| view["flags"] == "master" && view["port"] == port.to_string();
    let mut views = sentinels.iter().map(view);
    views.all(|view| view.is_some_and(agrees)).then_some(port)
}

/// Waits until each sentinel sees all the `replicas` and both its peers up.
pub(super) fn settle(sentinels: &[Server], replicas: usize, wait: Wait) {
    for sentinel in sentinels {
        for (list, count) in [("REPLICAS", replicas), ("SENTINELS", 2)] {
            wait.until("the sentinel sees every server", || {
                let seen: Vec<Fields> = sentinel.query(&["SENTINEL", list, SERVICE]);
                let is_up = |one: &Fields| {
                    let flagged = |flag| one["flags"].contains(flag);
                    !flagged("s_down") && !flagged("disconnected") && !one["runid"].is_empty()
                };
                seen.len() == count && seen.iter().all(is_up)
            });
        }
    }
}

/// Gives `replica` the best priority, and waits until the sentinel that leads a failover knows.
pub(super) fn prefer(sentinels: &[Server], servers: &[Server], replica: &Server) {
    let priority = |port: &str| if port == replica.port().to_string() { "1" } else { "100" };
    for server in servers {
        server.run(&["CONFIG", "SET", "replica-priority", priority(&server.port().to_string())]);
    }
    until("the sentinel has read the priorities", || {
        let seen: Vec<Fields> = sentinels[0].query(&["SENTINEL", "REPLICAS", SERVICE]);
        seen.iter().all(|one| one["slave-priority"] == priority(&one["port"]))
    });
}

/// Whether most sentinels name the primary on `port`.
pub(super) fn majority_names(sentinels: &[Server], port: u16) -> bool {
    let names_it = |sentinel: &&Server| {
        let ask = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE];
        sentinel.try_query::<(String, u16)>(&ask).is_ok_and(|(_, named)| named == port)
    };
    sentinels.iter().filter(names_it).count() > sentinels.len() / 2
}

/// A sentinel refuses the command while it has no good replica, and gives up a promotion that takes
/// too long. So it is asked until it has made one. It also refuses while it is at work.
pub(super) fn fail_over(sentinels: &[Server], wait: Wait) {
    let old = primary(sentinels);
    wait.until("a sentinel promotes a replica", || {
        let is_promoted = primary(sentinels) != old;
        if !is_promoted {
            let _refused = sentinels[0].try_query::<()>(&["SENTINEL", "FAILOVER", SERVICE]);
        }
        is_promoted
    });
}

fn view(sentinel: &Server) -> Option<Fields> {
    sentinel.try_query(&["SENTINEL", "MASTER", SERVICE]).ok()
}
