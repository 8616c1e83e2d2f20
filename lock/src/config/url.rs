//! Reads a client's settings from a URL.

#[cfg(test)]
mod tests;

use std::fmt;
use std::time::Duration;

use redis::{ConnectionAddr, IntoConnectionInfo};
use rules::quoted;
use url::{Url, form_urlencoded};

use super::{Address, Config, Topology};
use crate::error::Error;

const FORMS: &str = "write redis://[user:password@]host[:port][/db], unix:///path, \
    redis+sentinel://a,b,c/name, redis+cluster://a,b or redis+quorum://a,b,c (rediss for TLS)";
const ENCODE: &str = "in a password or a parameter, write % @ / ? # & as %25 %40 %2F %3F %23 %26";
const PARAMETERS: &str = "prefix, label, allow_eviction, replicas, restart_grace, timeout, \
    max_outage, user, pass, db, sentinel_user, sentinel_password, tls_ca, tls_cert, tls_key";

/// It leaves room for a cloud provider's token as the password.
const MAX_URL_BYTES: usize = 32 * 1024;

/// Never quotes the URL: a mistyped password can end up in any part of it.
fn bad_url(problem: impl fmt::Display) -> Error {
    Error::config(format!("bad Redis URL: {problem}"))
}

impl Config {
    pub(crate) fn parse(url: &str) -> Result<Self, Error> {
        let mut config = Self {
            timeout: Duration::from_secs(2),
            max_outage: Duration::from_secs(90),
            ..Self::default()
        };
        let url = url.trim();
        if url.len() > MAX_URL_BYTES {
            let length = url.len();
            return Err(bad_url(format!(
                "it has {length} bytes, and the limit is {MAX_URL_BYTES}"
            )));
        }
        if url.starts_with(['"', '\'']) {
            return Err(bad_url("it starts with a quotation mark; leave the quotes out"));
        }
        let (scheme, rest) =
            url.split_once("://").ok_or_else(|| bad_url(format!("no scheme; {FORMS}")))?;
        if rest.contains('#') {
            return Err(bad_url(format!("it has a #; {ENCODE}")));
        }
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        if location.to_lowercase().contains("&pass") {
            return Err(bad_url(format!("parameters start with ?, not &; {ENCODE}")));
        }
        match scheme.to_lowercase().replace("valkey", "redis").as_str() {
            "unix" | "redis+unix" => config.read_socket(location)?,
            _ if query.contains('@') => return Err(bad_url(format!("a stray @; {ENCODE}"))),
            scheme => config.read_hosts(scheme, location)?,
        }
        let mut after_password = false;
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            let name = name.trim().to_lowercase().replace('-', "_");
            // A mistyped separator puts the password into another parameter's name or value.
            after_password |= name.contains("pass");
            let secret = after_password || value.to_lowercase().contains("pass");
            match config.set(&name, &value) {
                Ok(()) => {}
                Err(_) if secret => {
                    return Err(bad_url(format!(
                        "a parameter at or after the password is wrong; {ENCODE}; \
                         the parameters are {PARAMETERS}"
                    )));
                }
                Err(problem) => {
                    return Err(bad_url(format!("parameter {}: {problem}", quoted(&name))));
                }
            }
        }
        Ok(config)
    }

    fn read_socket(&mut self, location: &str) -> Result<(), Error> {
        let path = Url::parse(&format!("file://{location}")).ok();
        let path = path.and_then(|url| url.to_file_path().ok()).filter(|_| location.len() > 1);
        let path = path.ok_or_else(|| bad_url("write unix:///path/to/socket[?pass=...]"))?;
        self.seeds.push(Address::Unix(path));
        Ok(())
    }

    fn read_hosts(&mut self, scheme: &str, location: &str) -> Result<(), Error> {
        let (authority, mut path) = location.split_once('/').unwrap_or((location, ""));
        if path.contains('@') {
            return Err(bad_url(format!("a stray @; {ENCODE}")));
        }
        let mut default_port = 6379;
        self.topology = match scheme.split_once('+').unwrap_or((scheme, "")) {
            ("redis" | "rediss", "") => Topology::Plain,
            ("redis" | "rediss", "cluster") => Topology::Cluster,
            ("redis" | "rediss", "quorum") => Topology::Quorum,
            ("redis" | "rediss", "sentinel") => {
                let name;
                (name, path) = path.split_once('/').unwrap_or((path, ""));
                if name.is_empty() {
                    return Err(bad_url("no primary name; write redis+sentinel://a,b,c/name"));
                }
                default_port = 26379;
                Topology::Sentinel(name.to_owned())
            }
            _ => return Err(bad_url(format!("unknown scheme; {FORMS}"))),
        };
        self.tls = scheme.starts_with("rediss");
        let db = path.trim_end_matches('/');
        if !db.is_empty() {
            self.set("db", db).map_err(|_| bad_url("the path must be a database number"))?;
        }
        let (credentials, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        for host in hosts.split(',') {
            let url = Url::parse(&format!("redis://{credentials}@{}", host.trim()));
            let url = url.map_err(|problem| bad_url(format!("{problem}; {FORMS}")))?;
            let port = url.port().unwrap_or(default_port);
            let info = url.into_connection_info().map_err(bad_url)?;
            if let ConnectionAddr::Tcp(host, _) = info.addr() {
                self.seeds.push(Address::Tcp(host.to_lowercase(), port));
            }
            self.login.user = info.redis_settings().username().map(str::to_owned);
            self.login.password = info.redis_settings().password().map(str::to_owned);
        }
        if self.topology == Topology::Plain && self.seeds.len() > 1 {
            return Err(bad_url(format!("several hosts need their own scheme; {FORMS}")));
        }
        Ok(())
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let number =
            || value.trim().parse().map_err(|_| format!("{} is not a number", quoted(value)));
        match name {
            "prefix" => self.prefix = value.to_owned(),
            "label" => self.label = value.trim().to_owned(),
            "allow_eviction" => self.allow_eviction = switch(value)?,
            "replicas" => self.replicas = Some(number()?),
            "restart_grace" => self.restart_grace = Some(rules::parse_duration(value)?),
            "timeout" => self.timeout = rules::parse_duration(value)?,
            "max_outage" => self.max_outage = rules::parse_duration(value)?,
            "user" => self.login.user = Some(value.to_owned()),
            "pass" | "password" => self.login.password = Some(value.to_owned()),
            "db" => self.login.db = number()?,
            "sentinel_user" => self.sentinel_login.user = Some(value.to_owned()),
            "sentinel_password" => self.sentinel_login.password = Some(value.to_owned()),
            "tls_ca" => self.tls_files.ca = Some(value.trim().into()),
            "tls_cert" => self.tls_files.cert = Some(value.trim().into()),
            "tls_key" => self.tls_files.key = Some(value.trim().into()),
            _ => return Err(format!("unknown; the parameters are {PARAMETERS}")),
        }
        Ok(())
    }
}

fn switch(value: &str) -> Result<bool, String> {
    match value.trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("{} is neither true nor false", quoted(value))),
    }
}
