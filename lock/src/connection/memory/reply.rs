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

    pub(super) fn encode(&self) -> Vec<u8> {
        match self {
            Self::Nil => b"$-1\r\n".to_vec(),
            Self::Ok => b"+OK\r\n".to_vec(),
            Self::Integer(number) => format!(":{number}\r\n").into_bytes(),
            Self::Bulk(bytes) => {
                [format!("${}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()
            }
            Self::Array(items) => {
                let mut bytes = format!("*{}\r\n", items.len()).into_bytes();
                bytes.extend(items.iter().flat_map(Self::encode));
                bytes
            }
            Self::Error(text) => format!("-{}\r\n", text.replace(['\r', '\n'], " ")).into_bytes(),
        }
    }
}
