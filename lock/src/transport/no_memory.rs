//! Stands in for `memory/` when the `memory` feature is off.

use super::stream::Stream;
use crate::config::MemoryPort;
use crate::error::Error;

pub(super) fn connect(_: MemoryPort) -> Result<Box<dyn Stream>, Error> {
    Err(Error::config(
        "a memory:// URL needs a build with the `memory` feature: add -F memory to cargo add",
    ))
}
