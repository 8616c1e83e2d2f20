//! Stands in for `tls.rs` when the `tls` feature is off.

use super::socket::{Socket, Stream};
use crate::config::TlsFiles;
use crate::error::Error;

/// Has no values, so no connection is ever wrapped.
#[derive(Clone)]
pub(super) enum Tls {}

impl Tls {
    pub(super) fn new(_: &TlsFiles) -> Result<Self, Error> {
        Err(Error::config(
            "a TLS URL needs a build with the `tls` feature: add -F tls to cargo add or cargo install",
        ))
    }

    pub(super) fn wrap(&self, _: &str, _: Socket) -> Result<Box<dyn Stream>, Error> {
        match *self {}
    }
}
