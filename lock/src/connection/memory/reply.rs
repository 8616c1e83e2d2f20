//! What a command answers.

use std::fmt::Display;

/// A reply in RESP 2.
#[derive(Debug)]
pub(super) enum CommandReply {
    Nil,
    Ok,
    Integer(i64),
    Bulk(Vec<u8>),
    Array(Vec<Self>),
    /// It starts with a code, such as `ERR`.
    Error(String),
}

/// The reply to a command, or the text of its [`CommandReply::Error`].
pub(super) type CommandResult<T = CommandReply> = Result<T, String>;

impl CommandReply {
    pub(super) fn text(text: impl Display) -> Self {
        Self::Bulk(text.to_string().into_bytes())
    }

    pub(super) fn count(count: usize) -> Self {
        Self::Integer(count as i64)
    }

    /// Adds its bytes to `out`.
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let mut line = |parts: &[&[u8]]| {
            parts.iter().for_each(|part| out.extend_from_slice(part));
            out.extend_from_slice(b"\r\n");
        };
        let mut number = itoa::Buffer::new();
        match self {
            Self::Nil => line(&[b"$-1"]),
            Self::Ok => line(&[b"+OK"]),
            Self::Integer(integer) => line(&[b":", number.format(*integer).as_bytes()]),
            Self::Bulk(bytes) => {
                line(&[b"$", number.format(bytes.len()).as_bytes(), b"\r\n", bytes])
            }
            Self::Array(items) => {
                line(&[b"*", number.format(items.len()).as_bytes()]);
                items.iter().for_each(|item| item.encode(out));
            }
            Self::Error(text) => line(&[b"-", text.replace(['\r', '\n'], " ").as_bytes()]),
        }
    }
}
