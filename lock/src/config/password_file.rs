//! A password that is kept in a file, which may be replaced at any time.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use super::credentials::{Credentials, Provider};
use crate::base::Error;

/// The largest file, which leaves room for a cloud provider's token.
const MAX_BYTES: u64 = 32 * 1024;
/// A file does not say when its token ends. With this lifetime it is read every 5 s.
const LIFETIME: Duration = Duration::from_secs(10);

/// A file with the password as its only line. White space at its end, which no editor shows, is no
/// part of it.
pub(super) struct PasswordFile {
    /// The setting that names it.
    pub(super) setting: &'static str,
    pub(super) path: PathBuf,
}

impl PasswordFile {
    fn read(&self) -> Result<String, String> {
        let unreadable = |cause| format!("cannot be read: {cause}");
        let metadata = fs::metadata(&self.path).map_err(unreadable)?;
        if !metadata.is_file() {
            return Err("is not a regular file, so it could not be read again".to_owned());
        }
        if metadata.len() > MAX_BYTES {
            return Err(format!("has more than {MAX_BYTES} bytes"));
        }
        let text = fs::read_to_string(&self.path).map_err(unreadable)?;
        match text.trim_start_matches('\u{feff}').trim_ascii_end() {
            "" => Err("is empty".to_owned()),
            lines if lines.contains(['\r', '\n']) => Err("has more than one line".to_owned()),
            password => Ok(password.to_owned()),
        }
    }
}

impl Provider for PasswordFile {
    fn name(&self) -> &'static str {
        self.setting
    }

    /// An error never has the path, in whose place someone may have put the password itself.
    fn fetch(&self) -> Result<Credentials, Error> {
        match self.read() {
            Ok(password) => Ok(Credentials::new(password).valid_for(LIFETIME)),
            Err(problem) => Err(Error::config(format!("{} {problem}", self.setting))),
        }
    }
}
