//! The `#[redis_synchronized]` attribute.
