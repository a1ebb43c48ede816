//! URLs, proxies, TLS connections and probes of servers, which `kubernetes`, `terraform` and `ci` share.

pub mod probes;
pub mod proxy;
pub mod transport;
pub mod url;
