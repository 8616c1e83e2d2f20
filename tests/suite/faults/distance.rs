//! A call that only tries gets a free lock from a server that is far away.

use kit::{Deployment, Relay, Server, Topology};

use crate::support::*;

#[test]
fn a_new_process_gets_a_free_lock_300_ms_from_redis() {
    for topology in [Topology::Single, Topology::Replicated, Topology::Sentinel, Topology::Cluster]
    {
        let deployment = Deployment::start(topology);
        let servers = deployment.servers().iter().chain(deployment.sentinels());
        let relays: Vec<_> =
            servers.map(Server::port).map(|port| (port, Relay::to(port))).collect();
        let pairs: Vec<_> = relays.iter().map(|(port, relay)| (*port, relay.port())).collect();
        for (_, relay) in &relays {
            relay.translate(&pairs);
            relay.delay(ms(300));
        }
        let in_url = pairs.iter().filter(|(port, _)| deployment.ports().contains(port));
        let url = deployment.url_through(&Vec::from_iter(in_url.map(|pair| pair.1)), "");
        for job in ["try_once", "nightly"] {
            let program = probe(&[("REDIS_LOCK_URL", &url)]);
            assert_eq!(program.ask(job), "the body runs", "{job} on {topology:?}");
            assert_eq!(program.reply(), "ok");
        }
    }
}
