//! Certificates made for one test, and a server that uses them.

use std::path::{Path, PathBuf};
use std::{fs, io, iter};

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

        Ok(Self::write(dir, [ca.pem(), cert.pem(), key.serialize_pem()])?)
    }

    /// Makes a certificate as `openssl req -x509` does: it signs itself, and says that it is a CA.
    /// It is valid for `hosts`, of which there may be none, until `last_year` begins.
    pub fn self_signed(dir: &Path, hosts: &[&str], last_year: i32) -> Self {
        let hosts = Vec::from_iter(hosts.iter().map(|&host| host.to_owned()));
        let mut cert = CertificateParams::new(hosts).expect("not host names");
        cert.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        cert.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        let key = KeyPair::generate().expect("cannot make a key");
        let cert = cert.self_signed(&key).expect("cannot sign").pem();
        Self::write(dir, [cert.clone(), cert, key.serialize_pem()]).expect("cannot write")
    }

    fn write(dir: &Path, [ca, cert, key]: [String; 3]) -> io::Result<Self> {
        fs::create_dir_all(dir)?;
        let write = |name: &str, pem: String| {
            let path = dir.join(name);
            fs::write(&path, pem).map(|()| path)
        };
        Ok(Self {
            ca: write("ca.pem", ca)?,
            cert: write("cert.pem", cert)?,
            key: write("key.pem", key)?,
        })
    }

    /// Has `server` show this certificate, and trust this CA, from its next connection on.
    pub fn install(&self, server: &Server) {
        let files = [
            ("tls-ca-cert-file", &self.ca),
            ("tls-cert-file", &self.cert),
            ("tls-key-file", &self.key),
        ];
        // Redis checks the pair after each setting, and Redis 6.2 takes one setting at a time. So
        // the certificate and its key share one file, which setting the same path reads again.
        let all = files.map(|(_, path)| fs::read_to_string(path).expect("cannot read"));
        let (ca, pair) = (server.dir().join("server-ca.pem"), server.dir().join("server.pem"));
        fs::write(&ca, &all[0])
            .and_then(|()| fs::write(&pair, all[1..].concat()))
            .expect("cannot write");
        for ((setting, _), path) in iter::zip(files, [&ca, &pair, &pair]) {
            server.run(&["CONFIG", "SET", setting, &path.display().to_string()]);
        }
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
    let clients = match topology {
        Topology::MutualTls => "yes",
        _ => "no",
    };
    // A restart would be followed by a pause in grants.
    certificates.install(server);
    server.run(&["CONFIG", "SET", "tls-auth-clients", clients]);
    server.run(&["CONFIG", "SET", "tls-port", &port(server).to_string()]);
    server.run(&["CONFIG", "REWRITE"]);
    certificates
}
