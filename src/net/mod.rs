//! URLs, proxies, TLS connections and probes of servers such as Vault and PostgreSQL.
//!
//! `kubernetes`, `terraform` and `ci` all use this module, and it imports none of them.

pub mod block;
pub mod context;
pub mod probes;
pub mod proxy;
#[cfg(test)]
pub mod test_server;
pub mod transport;
pub mod url;
pub mod waits;
