//! Where one client runs, and the relays between it and the servers.

use kit::{Deployment, Process, Relay, Server};
use parking_lot::Mutex;

use crate::setup::Target;

/// A killed process is followed by another.
pub(crate) struct ClientHost {
    pub(crate) process: Mutex<Option<Process>>,
    /// The relays that its URL names, in that order, and then those that it learns of.
    routes: Vec<Route>,
}

struct Route {
    /// The port that the relay led to at the start.
    port: u16,
    relay: Relay,
}

impl ClientHost {
    /// Behind a name, the servers' own addresses are out of reach for every second client.
    pub(crate) fn new(client: usize, target: Target, deployment: &Deployment) -> Self {
        let route = |port| {
            let relay = if target == Target::Tls { Relay::opaque(port) } else { Relay::to(port) };
            relay.stop_recording();
            Route { port, relay }
        };
        let mut routes: Vec<_> = deployment.ports().into_iter().map(route).collect();
        let in_url = routes.len();
        if matches!(target, Target::Named | Target::Sentinel) {
            routes.extend(deployment.servers().iter().map(Server::port).map(route));
        }
        let announced = match target {
            Target::Named => &routes[in_url..],
            Target::Sentinel | Target::Cluster => &routes[..],
            _ => &[],
        };
        let pairs = Vec::from_iter(announced.iter().map(|route| (route.port, route.relay.port())));
        routes.iter().for_each(|route| route.relay.translate(&pairs));
        if target == Target::Named && client.is_multiple_of(2) {
            announced.iter().for_each(|route| route.relay.block());
        }
        Self { process: Mutex::new(None), routes }
    }

    pub(crate) fn url(&self, deployment: &Deployment, query: &str) -> String {
        let ports = self.relays().take(deployment.ports().len()).map(Relay::port);
        deployment.url_through(&Vec::from_iter(ports), query)
    }

    pub(crate) fn relays(&self) -> impl Iterator<Item = &Relay> {
        self.routes.iter().map(|route| &route.relay)
    }

    /// Leads new connections to a plain URL's name to `server`.
    pub(crate) fn move_name(&self, server: &Server) {
        self.routes[0].relay.retarget(server.port());
    }

    /// Blocks the way to each port that is not on this host's side.
    pub(crate) fn partition(&self, is_on_its_side: impl Fn(u16) -> bool) {
        let beyond = self.routes.iter().filter(|route| !is_on_its_side(route.port));
        beyond.for_each(|route| route.relay.block());
    }

    pub(crate) fn rejoin(&self) {
        self.relays().for_each(Relay::unblock);
    }
}
