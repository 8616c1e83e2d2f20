//! Stands in for `tls.rs` when the `tls` feature is off.

use std::io;

use crate::base::Error;
use crate::config::{Address, TlsSettings};
use crate::sys::{Socket, Stream};

/// Has no values, so no connection is ever wrapped.
#[derive(Clone)]
pub(super) enum Tls {}

impl Tls {
    pub(super) fn new(_: &TlsSettings, _: &[Address]) -> Result<Self, Error> {
        Err(Error::config(
            "a TLS URL needs a build with the `tls` feature: add -F tls to cargo add or cargo install",
        ))
    }

    pub(super) fn wrap(&self, _: &str, _: Socket) -> Result<Box<dyn Stream>, Error> {
        match *self {}
    }

    pub(super) fn remedy(&self, _: &io::Error) -> &'static str {
        match *self {}
    }
}
