//! Whom a client trusts over TLS, and what it shows of itself.

use std::path::PathBuf;

use super::login::anchored;

/// The settings whose names start with `tls_`.
#[derive(Clone, Default)]
pub(crate) struct TlsSettings {
    pub(crate) ca: Option<PathBuf>,
    /// The client's certificate.
    pub(crate) cert: Option<PathBuf>,
    pub(crate) key: Option<PathBuf>,
    /// The name that every server's certificate must have, whatever its address.
    pub(crate) name: Option<String>,
    /// Whether any certificate will do.
    pub(crate) is_insecure: bool,
    /// Whether a certificate from a trusted CA will do, whatever name it has.
    pub(crate) accepts_any_name: bool,
}

impl TlsSettings {
    pub(crate) fn set_ca(&mut self, path: PathBuf) {
        self.ca = Some(anchored(path));
    }

    pub(crate) fn set_cert(&mut self, path: PathBuf) {
        self.cert = Some(anchored(path));
    }

    pub(crate) fn set_key(&mut self, path: PathBuf) {
        self.key = Some(anchored(path));
    }

    pub(crate) fn has_files(&self) -> bool {
        self.ca.is_some() || self.cert.is_some() || self.key.is_some()
    }

    pub(crate) fn set_name(&mut self, name: &str) {
        self.name = Some(name.trim().to_lowercase());
    }
}
