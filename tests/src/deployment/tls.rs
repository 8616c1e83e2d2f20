//! Certificates made for one test, and a server that uses them.

use std::fs;
use std::path::{Path, PathBuf};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::Topology;
use crate::{Admin, Server};

/// The PEM files of a private CA and of a certificate that it signed.
#[derive(Debug)]
pub struct Certificates {
    /// The CA's certificate.
    pub ca: PathBuf,
    /// A certificate for a server or a client.
    pub cert: PathBuf,
    /// The key of `cert`.
    pub key: PathBuf,
}

impl Certificates {
    /// Makes a new CA and a certificate that is valid for `host` alone, in `dir`.
    pub fn make(dir: &Path, host: &str) -> Self {
        Self::try_make(dir, host).expect("cannot make certificates")
    }

    fn try_make(dir: &Path, host: &str) -> Result<Self, Box<dyn std::error::Error>> {
        let mut ca = CertificateParams::default();
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.distinguished_name.push(DnType::CommonName, "test CA");
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;
        let key = KeyPair::generate()?;
        let cert = CertificateParams::new([host.to_owned()])?.signed_by(&key, &ca)?;

        fs::create_dir_all(dir)?;
        let write = |name: &str, pem: String| {
            let path = dir.join(name);
            fs::write(&path, pem).map(|()| path)
        };
        Ok(Self {
            ca: write("ca.pem", ca.pem())?,
            cert: write("cert.pem", cert.pem())?,
            key: write("key.pem", key.serialize_pem())?,
        })
    }

    pub(super) fn query(&self, topology: Topology) -> String {
        let [ca, cert, key] = [&self.ca, &self.cert, &self.key].map(|path| path.display());
        match topology {
            Topology::MutualTls => format!("tls_ca={ca}&tls_cert={cert}&tls_key={key}"),
            _ => format!("tls_ca={ca}"),
        }
    }
}

/// The server's cluster bus port, which is reserved along with its own and otherwise unused.
pub(super) fn port(server: &Server) -> u16 {
    server.port() + 10_000
}

pub(super) fn enable(server: &Server, topology: Topology) -> Certificates {
    let certificates = Certificates::make(server.dir(), "127.0.0.1");
    let Certificates { ca, cert, key } = &certificates;
    let clients = match topology {
        Topology::MutualTls => "yes",
        _ => "no",
    };
    // A restart would be followed by a pause in grants.
    for (setting, value) in [
        ("tls-ca-cert-file", ca.display().to_string()),
        ("tls-cert-file", cert.display().to_string()),
        ("tls-key-file", key.display().to_string()),
        ("tls-auth-clients", clients.to_owned()),
        ("tls-port", port(server).to_string()),
    ] {
        server.run(&["CONFIG", "SET", setting, &value]);
    }
    server.run(&["CONFIG", "REWRITE"]);
    certificates
}
