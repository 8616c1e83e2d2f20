//! Stands in for `tls.rs` when the `tls` feature is off.

use super::link::Stream;
use super::socket::Socket;
use crate::config::{TlsFiles, invalid};
use crate::error::Error;

#[derive(Clone)]
pub(super) enum Tls {}

impl Tls {
    pub(super) fn new(_: &TlsFiles) -> Result<Self, Error> {
        Err(invalid("a TLS URL needs the `tls` feature: cargo add redis-synchronized -F tls"))
    }

    pub(super) fn wrap(&self, _: &str, _: Socket) -> Result<Box<dyn Stream>, Error> {
        match *self {}
    }
}
