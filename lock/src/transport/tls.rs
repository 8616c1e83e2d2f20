//! TLS through rustls.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::socket::{Socket, Stream};
use crate::config::TlsFiles;
use crate::error::Error;

/// The roots to trust and the client's certificate, shared by all of a client's connections.
#[derive(Clone)]
pub(super) struct Tls(Arc<ClientConfig>);

fn failed(problem: impl Display) -> Error {
    Error::config(format!("cannot set up TLS: {problem}"))
}

fn certificates(name: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(failed(format!("no PEM data in {name} {path:?}"))),
        read => read.map_err(|cause| failed(format!("{name} {path:?}: {cause}"))),
    }
}

impl Tls {
    pub(super) fn new(files: &TlsFiles) -> Result<Self, Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match files.ca() {
            Some(path) => certificates("tls_ca", path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        // Named here, so that it does not matter which providers the program's other crates enable.
        #[allow(deprecated, reason = "aws-lc-rs would add 40 ms of seeding to every short job")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(failed)?
            .with_root_certificates(roots);
        let config = match files.identity() {
            Some((cert, key)) => {
                let key = PrivateKeyDer::from_pem_file(key)
                    .map_err(|_| failed(format!("tls_key {key:?} is not a readable PEM key")))?;
                builder
                    .with_client_auth_cert(certificates("tls_cert", cert)?, key)
                    .map_err(failed)?
            }
            None => builder.with_no_client_auth(),
        };
        Ok(Self(Arc::new(config)))
    }

    /// The handshake runs with the first write, under that write's deadline.
    pub(super) fn wrap(&self, host: &str, socket: Socket) -> Result<Box<dyn Stream>, Error> {
        let name = ServerName::try_from(host.to_owned()).map_err(failed)?;
        let session = ClientConnection::new(Arc::clone(&self.0), name).map_err(failed)?;
        Ok(Box::new(StreamOwned::new(session, socket)))
    }
}

impl Stream for StreamOwned<ClientConnection, Socket> {
    fn socket(&mut self) -> &mut Socket {
        &mut self.sock
    }
}
