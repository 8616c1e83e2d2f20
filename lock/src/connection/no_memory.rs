//! Stands in for `memory/` when the `memory` feature is off.

use crate::base::Error;
use crate::config::MemoryPort;
use crate::sys::Stream;

pub(super) fn connect(_: MemoryPort) -> Result<Box<dyn Stream>, Error> {
    Err(Error::config(
        "a memory:// URL needs a build with the `memory` feature: add -F memory to cargo add",
    ))
}
