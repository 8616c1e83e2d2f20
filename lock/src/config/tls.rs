//! Whom a client trusts over TLS, and what it shows of itself.

use std::path::{Path, PathBuf};

use super::login::anchored;

/// The settings whose names start with `tls_`.
#[derive(Clone, Default)]
pub(crate) struct TlsSettings {
    ca: Option<PathBuf>,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
    name: Option<String>,
    is_insecure: bool,
    accepts_any_name: bool,
}

#[cfg_attr(not(feature = "tls"), expect(dead_code, reason = "only TLS reads most of them"))]
impl TlsSettings {
    pub(crate) fn ca(&self) -> Option<&Path> {
        self.ca.as_deref()
    }

    pub(crate) fn set_ca(&mut self, path: PathBuf) {
        self.ca = Some(anchored(path));
    }

    /// The client's certificate.
    pub(crate) fn cert(&self) -> Option<&Path> {
        self.cert.as_deref()
    }

    pub(crate) fn set_cert(&mut self, path: PathBuf) {
        self.cert = Some(anchored(path));
    }

    pub(crate) fn key(&self) -> Option<&Path> {
        self.key.as_deref()
    }

    pub(crate) fn set_key(&mut self, path: PathBuf) {
        self.key = Some(anchored(path));
    }

    pub(crate) fn has_files(&self) -> bool {
        self.ca.is_some() || self.cert.is_some() || self.key.is_some()
    }

    /// The name that every server's certificate must have, whatever its address.
    pub(crate) fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub(crate) fn set_name(&mut self, name: &str) {
        self.name = Some(name.trim().to_lowercase());
    }

    /// Whether any certificate will do.
    pub(crate) fn is_insecure(&self) -> bool {
        self.is_insecure
    }

    pub(crate) fn set_insecure(&mut self, is_insecure: bool) {
        self.is_insecure = is_insecure;
    }

    /// Whether a certificate from a trusted CA will do, whatever name it has.
    pub(crate) fn accepts_any_name(&self) -> bool {
        self.accepts_any_name
    }

    pub(super) fn set_accepts_any_name(&mut self, accepts: bool) {
        self.accepts_any_name = accepts;
    }
}
