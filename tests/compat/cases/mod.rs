//! What two releases share in Redis. Each case runs twice, with `first` and `second` swapped.

pub(crate) mod records;
pub(crate) mod since_0_1;
pub(crate) mod since_0_2;
