//! The ACL user that the manual describes.

use crate::{Admin, Server};

/// The text of `docs/acl.md`, from any release.
#[derive(Clone, Copy, Debug)]
pub struct AclPage<'a>(pub &'a str);

impl<'a> AclPage<'a> {
    /// The words of its `ACL SETUSER` line, which makes the user with the fewest permissions.
    pub fn smallest_line(self) -> Vec<&'a str> {
        let line = self.0.lines().find(|line| line.starts_with("ACL SETUSER"));
        line.expect("the page has no ACL line").split(' ').collect()
    }

    /// Makes that user, and adds the permissions in the table rows that start with `rows`.
    pub fn create_user(self, server: &Server, rows: &[&str]) {
        server.run(&self.smallest_line());
        for start in rows {
            let row = self.0.lines().find(|line| line.starts_with(&format!("| {start}")));
            let permissions = row.expect("the page has no such row").split(" | ").nth(1);
            for permission in
                permissions.expect("the row has no permissions").trim_matches('`').split(' ')
            {
                server.run(&["ACL", "SETUSER", "locker", &permission.replace("\\|", "|")]);
            }
        }
    }

    /// `url` with that user's name and password.
    pub fn login(url: &str) -> String {
        url.replace("://", "://locker:secret@")
    }
}
