//! The servers of one row.

use std::process::{Command, Stdio};

use clap::ValueEnum;
use kit::{Admin, Certificates, Deployment, Server, Topology};
use redis_synchronized::Client;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Kind {
    /// A primary and a replica, behind a plain URL
    Plain,
    /// The same, over TLS with an RSA key of 2048 bits
    Tls,
    /// A primary, a replica and three sentinels
    Sentinel,
    /// Three primaries with a replica each
    Cluster,
}

/// Whether the servers evict keys.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Memory {
    Unlimited,
    Cache,
}

pub(crate) struct Site {
    pub(crate) deployment: Deployment,
    pub(crate) url: String,
}

impl Site {
    /// Returns once every primary grants locks.
    pub(crate) fn start(kind: Kind, memory: Memory) -> Self {
        let topology = match kind {
            Kind::Plain | Kind::Tls => Topology::Replicated,
            Kind::Sentinel => Topology::Sentinel,
            Kind::Cluster => Topology::Cluster,
        };
        let mut args = vec!["--maxclients", "19000"];
        if memory == Memory::Cache {
            args.extend(["--maxmemory", "2gb", "--maxmemory-policy", "volatile-lru"]);
        }
        let deployment = Deployment::start_stock_with(topology, 1, &args);
        let url = match kind {
            Kind::Tls => enable_tls(deployment.primaries()[0]),
            _ => deployment.url(),
        };
        let site = Self { deployment, url };
        let client = site.client();
        (0..20).for_each(|key| drop(client.mutex(format!("first:{key}")).lock().expect("no lock")));
        site
    }

    pub(crate) fn client(&self) -> Client {
        Client::connect(&self.url).expect("cannot connect")
    }

    /// The replicas and the sentinels.
    pub(crate) fn others(&self) -> Vec<&Server> {
        let replicas = self.deployment.servers().iter().filter(|server| !server.is_primary());
        replicas.chain(self.deployment.sentinels()).collect()
    }

    /// The sum of one field of `INFO` over the primaries.
    pub(crate) fn total(&self, field: &str) -> f64 {
        let number = |primary: &&Server| primary.info(field)?.parse::<f64>().ok();
        self.deployment.primaries().iter().filter_map(number).sum()
    }
}

/// Gives the URL. Such a key costs a server ten times what the kit's own do, and hosted services have one.
fn enable_tls(server: &Server) -> String {
    let [cert, key] = ["rsa-cert.pem", "rsa-key.pem"].map(|name| server.dir().join(name));
    let mut openssl = Command::new("openssl");
    openssl.args("req -x509 -newkey rsa:2048 -nodes -subj /CN=redis".split(' '));
    openssl.arg("-out").arg(&cert).arg("-keyout").arg(&key).stderr(Stdio::null());
    assert!(openssl.status().expect("cannot run openssl").success());
    Certificates { ca: cert.clone(), cert: cert.clone(), key }.install(server);
    let port = server.port() + 10_000;
    server.run(&["CONFIG", "SET", "tls-auth-clients", "no"]);
    server.run(&["CONFIG", "SET", "tls-port", &port.to_string()]);
    format!("rediss://127.0.0.1:{port}?tls_ca={}", cert.display())
}
