//! What the command lines of the torture run and of routine work share.

use clap::ValueEnum;

/// The values that an option has chosen, or all if it was not given.
pub fn or_all<T: ValueEnum>(chosen: &[T]) -> Vec<T> {
    match chosen {
        [] => T::value_variants().to_vec(),
        _ => chosen.to_vec(),
    }
}
