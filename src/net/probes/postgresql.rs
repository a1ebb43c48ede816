//! PostgreSQL is ready when it accepts connections, as `pg_isready` understands that.
//!
//! A server says that it is starting, stopping or recovering before it asks for a password, and
//! before it insists on TLS. So the first message of a session is enough.

use std::io;
use std::time::Duration;

use async_trait::async_trait;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::address::Address;
use super::settings::Settings;
use crate::net::transport::{connect, fault, timed_out};
use crate::ports::cluster::{Fault, Layer};
use crate::ports::server::Probe;

const PROTOCOL_3: u32 = 3 << 16;
const TLS_REQUEST: u32 = 80_877_103;
const CANNOT_CONNECT_NOW: &str = "57P03";

const ANSWER_LIMIT: Duration = Duration::from_secs(10);
const LONGEST_ERROR: u32 = 4096;

pub struct Postgresql {
    address: Address,
    /// The provider's user and database, so that the server logs no attempt by an unknown user.
    parameters: String,
}

impl Postgresql {
    pub fn new(address: Address, settings: &Settings<'_>) -> Self {
        let setting = |names: [&str; 2]| {
            let text = settings.text(&names).ok().flatten();
            text.unwrap_or_else(|| "postgres".to_owned())
        };
        let user = setting(["username", "PGUSER"]);
        let database = setting(["database", "PGDATABASE"]);
        Self {
            address,
            parameters: format!("user\0{user}\0database\0{database}\0\0"),
        }
    }

    /// Sends one message. Returns the type of the server's reply and, for an error, its fields.
    /// Returns None if the server closes the connection without a reply.
    async fn ask(&self, code: u32, content: &str) -> Result<Option<(u8, String)>, Fault> {
        let mut stream = connect(&self.address.host, self.address.port).await?;
        let exchange = async {
            let length = u32::try_from(8 + content.len()).map_err(io::Error::other)?;
            let head = [length.to_be_bytes(), code.to_be_bytes()].concat();
            stream
                .write_all(&[&head, content.as_bytes()].concat())
                .await?;
            let kind = stream.read_u8().await?;
            let mut fields = Vec::new();
            if kind == b'E' {
                let length = stream.read_u32().await?.saturating_sub(4);
                let mut rest = (&mut stream).take(length.min(LONGEST_ERROR).into());
                rest.read_to_end(&mut fields).await?;
            }
            io::Result::Ok((kind, String::from_utf8_lossy(&fields).into_owned()))
        };
        match timeout(ANSWER_LIMIT, exchange).await {
            Ok(answer) => Ok(answer.ok()),
            Err(_) => Err(timed_out(Layer::Api, &self.address.shown, ANSWER_LIMIT)),
        }
    }

    fn fault(&self, layer: Layer, what: &str) -> Fault {
        fault(layer, format!("{} {what}", self.address.shown))
    }
}

#[async_trait(?Send)]
impl Probe for Postgresql {
    fn endpoint(&self) -> &str {
        &self.address.shown
    }

    fn unverifiable(&self) -> Option<&str> {
        None
    }

    async fn probe(&self) -> Result<(), Fault> {
        // A gateway that routes by the TLS server name drops a plain session, so try TLS next.
        let Some((kind, fields)) = self.ask(PROTOCOL_3, &self.parameters).await? else {
            return match self.ask(TLS_REQUEST, "").await {
                Ok(Some((b'S', _))) => Ok(()),
                _ => Err(self.fault(Layer::Tcp, "closes the connection without an answer")),
            };
        };
        let field = |tag: char| fields.split('\0').find_map(|field| field.strip_prefix(tag));
        match kind {
            b'E' if field('C') == Some(CANNOT_CONNECT_NOW) => {
                let reason = field('M')
                    .unwrap_or_default()
                    .replace(char::is_control, " ");
                Err(self.fault(Layer::Api, &format!("accepts no connections: {reason}")))
            }
            // Any other error is about this session, which has neither TLS nor a password.
            b'R' | b'E' | b'v' => Ok(()),
            _ => Err(self.fault(Layer::Api, "answers, but not as PostgreSQL would")),
        }
    }
}
