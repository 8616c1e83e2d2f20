//! Reads the words of a command.

use std::ops::Bound;
use std::str::FromStr;

use super::reply::CommandResult;

pub(super) fn number<T: FromStr>(word: &[u8]) -> CommandResult<T> {
    let number = str::from_utf8(word).ok().and_then(|text| text.parse().ok());
    number.ok_or_else(|| "ERR value is not an integer or out of range".to_owned())
}

/// One end of a range of scores: a number, `(` and a number that is left out, `-inf` or `+inf`.
pub(super) fn score_bound(word: &[u8]) -> CommandResult<Bound<i64>> {
    Ok(match word {
        b"-inf" => Bound::Included(i64::MIN),
        b"+inf" => Bound::Included(i64::MAX),
        [b'(', score @ ..] => Bound::Excluded(number(score)?),
        score => Bound::Included(number(score)?),
    })
}

/// The error for a command that this store lacks, or lacks in this form.
pub(super) fn unknown(words: &[&[u8]]) -> String {
    let name = String::from_utf8_lossy(words.first().copied().unwrap_or_default());
    format!("ERR unknown command '{name}', or a form of it that memory:// does not have")
}
