//! Reads a client's settings from those of the `redis` crate.

use redis::{ConnectionAddr, ConnectionInfo};

use super::{Address, Config};
use crate::base::Error;

impl Config {
    pub(crate) fn from_connection_info(info: &ConnectionInfo) -> Result<Self, Error> {
        let mut config = Self::with_defaults();
        config.seeds.push(match info.addr() {
            ConnectionAddr::Tcp(host, port) => Address::Tcp(host.to_lowercase(), *port),
            ConnectionAddr::TcpTls { host, port, insecure, .. } => {
                config.uses_tls = true;
                config.tls.is_insecure = *insecure;
                Address::Tcp(host.to_lowercase(), *port)
            }
            ConnectionAddr::Unix(path) => Address::Unix(path.clone()),
            _ => return Err(Error::config("this kind of ConnectionAddr is not supported")),
        });
        let db = info.redis_settings().db();
        let db = db.try_into().map_err(|_| Error::config(format!("{db} is no database number")))?;
        config.login.db = db;
        config.login.copy_from(info.redis_settings());
        Ok(config)
    }
}
