//! Stands in for `tls.rs` when the `tls` feature is off.

use super::connection::Stream;
use super::socket::Socket;
use crate::config::{TlsFiles, invalid};
use crate::error::Error;

#[derive(Clone)]
pub(super) enum Tls {}

impl Tls {
    pub(super) fn new(_: &TlsFiles) -> Result<Self, Error> {
        Err(invalid(
            "a TLS URL needs a build with the `tls` feature: add -F tls to cargo add or cargo install",
        ))
    }

    pub(super) fn wrap(&self, _: &str, _: Socket) -> Result<Box<dyn Stream>, Error> {
        match *self {}
    }
}
