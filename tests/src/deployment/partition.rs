//! Cuts a primary off from the majority, with no firewall.
//!
//! Each sentinel logs in under a name of its own, so a server or a peer can refuse it alone. The
//! nodes of a cluster announce a relay as their bus port, which can lose one sender's messages.

use super::{Deployment, Topology, cluster, replication};
use crate::{Admin, Fault, Relay, Request, Server, Trap, Wait};

/// A Sentinel or Cluster deployment whose own links can be cut.
pub struct Network {
    /// The relay in front of each cluster node's bus, in the order of the servers.
    buses: Vec<Relay>,
}

impl Network {
    /// Reroutes the deployment's links. It closes connections, so call it before clients start.
    pub fn prepare(deployment: &Deployment) -> Self {
        let mut buses = Vec::new();
        match deployment.topology {
            Topology::Sentinel => name_sentinels(deployment),
            Topology::Cluster => buses = relay_buses(&deployment.servers, deployment.wait()),
            other => panic!("{other:?} has no majority"),
        }
        deployment.settle();
        Self { buses }
    }

    /// Cuts `primary` off from every other server, and from all sentinels but the first. Returns
    /// the ports on its side. Clients still reach both sides.
    pub fn isolate(&self, deployment: &Deployment, primary: &Server) -> Vec<u16> {
        let mut minority = vec![primary.port()];
        minority.extend(deployment.sentinels.first().map(Server::port));
        replication::cut_links(primary, &deployment.replicas_of(primary));

        self.split(deployment, &minority);
        for (server, bus) in deployment.servers.iter().zip(&self.buses) {
            if minority.contains(&server.port()) {
                bus.swallow();
            } else {
                let id = cluster::id(primary);
                bus.always(move |message: &Request| message.has(&id), Fault::DropRequest);
            }
        }
        minority
    }

    /// Lets each sentinel reach only the servers and sentinels on its own side. `ports` are one side.
    pub fn split(&self, deployment: &Deployment, ports: &[u16]) {
        let side = |server: &Server| ports.contains(&server.port());
        for sentinel in &deployment.sentinels {
            for other in everyone(deployment).filter(|other| side(other) != side(sentinel)) {
                set_rights(other, sentinel, "-@all");
            }
        }
    }

    /// Keeps `sentinel` from `server` alone. It still reaches the other sentinels.
    pub fn hide(&self, server: &Server, sentinel: &Server) {
        set_rights(server, sentinel, "-@all");
    }

    /// Holds back the messages between two nodes of a cluster. They reconnect, and so ping at once.
    pub fn stall(&self, deployment: &Deployment, a: &Server, b: &Server) -> Stall {
        Stall([(a, b), (b, a)].map(|(from, to)| {
            let index = deployment.servers.iter().position(|server| server.port() == to.port());
            let (bus, id) = (&self.buses[index.expect("it is a node")], cluster::id(from));
            let trap = bus.always(move |message: &Request| message.has(&id), Fault::HoldRequest);
            bus.cut_all();
            trap
        }))
    }

    /// Undoes [`isolate`](Self::isolate) and [`split`](Self::split), but for replication, which
    /// [`Deployment::heal`] mends.
    pub fn rejoin(&self, deployment: &Deployment) {
        admit_sentinels(deployment);
        for bus in &self.buses {
            bus.heal();
            bus.cut_all();
        }
    }
}

/// A link between two nodes of a cluster that carries nothing. Its messages arrive when this is dropped.
#[must_use = "the link works again when this is dropped"]
pub struct Stall([Trap; 2]);

impl Drop for Stall {
    fn drop(&mut self) {
        self.0.iter().for_each(Trap::lift);
    }
}

fn everyone(deployment: &Deployment) -> impl Iterator<Item = &Server> {
    deployment.servers.iter().chain(&deployment.sentinels)
}

fn user(sentinel: &Server) -> String {
    format!("sentinel-{}", sentinel.port())
}

/// A subscription outlives the right to it, so this also closes the sentinel's connections.
fn set_rights(server: &Server, sentinel: &Server, commands: &str) {
    let user = user(sentinel);
    server.run(&["ACL", "SETUSER", &user, "on", "nopass", "~*", "&*", commands]);
    server.run(&["CLIENT", "KILL", "USER", &user]);
}

fn admit_sentinels(deployment: &Deployment) {
    for sentinel in &deployment.sentinels {
        everyone(deployment).for_each(|other| set_rights(other, sentinel, "+@all"));
    }
    // A restart must bring back these rights, and not those that a failover saved.
    deployment.servers.iter().for_each(|server| server.run(&["CONFIG", "REWRITE"]));
}

fn name_sentinels(deployment: &Deployment) {
    admit_sentinels(deployment);
    for sentinel in &deployment.sentinels {
        let user = user(sentinel);
        let service = Deployment::SERVICE;
        sentinel.run(&["SENTINEL", "SET", service, "auth-user", &user, "auth-pass", "any"]);
        sentinel.run(&["SENTINEL", "CONFIG", "SET", "sentinel-user", &user]);
        sentinel.run(&["SENTINEL", "CONFIG", "SET", "sentinel-pass", "any"]);
    }
    // A sentinel logs in only when it connects.
    for server in everyone(deployment) {
        for kind in ["normal", "pubsub"] {
            server.run(&["CLIENT", "KILL", "USER", "default", "TYPE", kind]);
        }
    }
}

fn relay_buses(servers: &[Server], wait: Wait) -> Vec<Relay> {
    let relay = |server: &Server| {
        let bus = Relay::cluster_bus(server.port() + cluster::BUS_OFFSET);
        server.run(&["CONFIG", "SET", "cluster-announce-bus-port", &bus.port().to_string()]);
        server.run(&["CONFIG", "REWRITE"]);
        bus
    };
    let buses: Vec<_> = servers.iter().map(relay).collect();
    for (server, own) in servers.iter().zip(&buses) {
        wait.until("the node dials its peers through their relays", || {
            let nodes: String = server.query(&["CLUSTER", "NODES"]);
            // Redis 6.2 goes on listing itself with its old port.
            let mut peers = buses.iter().filter(|bus| bus.port() != own.port());
            peers.all(|bus| nodes.contains(&format!("@{}", bus.port())))
        });
    }
    buses
}
