//! How a connection logs in.

use std::path::{self, PathBuf};
use std::sync::Arc;

use super::credentials::Provider;
use super::password_file::PasswordFile;

/// What a server is to the client. Each role has a login of its own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    Data,
    Sentinel,
}

/// What a new connection sends with `AUTH` and `SELECT`. It has no `Debug`, so that nothing that
/// holds a password can be printed.
#[derive(Clone, Default)]
pub(crate) struct Login {
    pub(crate) user: Option<String>,
    pub(crate) password: Option<Password>,
    pub(crate) db: u32,
}

/// Where the password of a [`Login`] comes from.
#[derive(Clone)]
pub(crate) enum Password {
    Fixed(String),
    Changing(Arc<dyn Provider>),
}

impl Password {
    pub(crate) fn in_file(role: Role, path: PathBuf) -> Self {
        let setting = match role {
            Role::Data => "password_file",
            Role::Sentinel => "sentinel_password_file",
        };
        Self::Changing(Arc::new(PasswordFile { setting, path: anchored(path) }))
    }
}

/// A file that is read again must be the same one after the program has changed its directory.
pub(super) fn anchored(path: PathBuf) -> PathBuf {
    path::absolute(&path).unwrap_or(path)
}

impl Login {
    /// Takes the user and the password that `settings` has.
    pub(super) fn copy_from(&mut self, settings: &redis::RedisConnectionInfo) {
        self.user = settings.username().map(str::to_owned);
        self.password = settings.password().map(|password| Password::Fixed(password.to_owned()));
    }
}
