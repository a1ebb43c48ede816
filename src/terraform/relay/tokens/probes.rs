//! Makes a renewal configure a provider block, and tells which block a configuration came from.
//!
//! The relay adds a made-up type of data source to the schema for each block, and the renewal
//! targets one data source of that type. Terraform reads it on the connection that it has just
//! configured. The real provider never hears of it.

use std::cell::RefCell;
use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;

use super::configuration::{Configuration, DynamicValue};
use crate::ports::cluster::ProviderArguments;
use crate::ports::tokens::BlockPlace;
use crate::terraform::relay::grpc::{self, Reply};

const TYPE_PREFIX: &str = "stagectl_probe_";
/// An object without attributes, as MessagePack.
const EMPTY_OBJECT: u8 = 0x80;

#[derive(Message)]
struct AddedSchemas {
    #[prost(btree_map = "string, message", tag = "3")]
    data_sources: BTreeMap<String, EmptySchema>,
}

#[derive(Clone, PartialEq, Message)]
struct EmptySchema {
    #[prost(message, optional, tag = "2")]
    block: Option<()>,
}

/// The start of each request about a data source.
#[derive(Message)]
struct DataSourceRequest {
    #[prost(string, tag = "1")]
    type_name: String,
}

#[derive(Message)]
struct ReadResponse {
    #[prost(message, optional, tag = "1")]
    state: Option<DynamicValue>,
}

pub struct Probes {
    count: usize,
    /// The arguments of each block that was configured, by its index.
    configured: RefCell<BTreeMap<usize, ProviderArguments>>,
}

/// The data source for the block with this index.
pub fn code(index: usize, place: &BlockPlace) -> String {
    let provider = &place.reference;
    format!("data \"{TYPE_PREFIX}{index}\" \"this\" {{\n  provider = {provider}\n}}\n")
}

pub fn target(index: usize, place: &BlockPlace) -> String {
    let calls = place.module.iter().map(|name| format!("module.{name}."));
    format!("{}data.{TYPE_PREFIX}{index}.this", String::from_iter(calls))
}

impl Probes {
    /// Makes the probes for this many blocks.
    pub fn new(count: usize) -> Self {
        Self {
            count,
            configured: RefCell::default(),
        }
    }

    pub fn added_to(&self, schema: &Bytes) -> Bytes {
        let empty = EmptySchema { block: Some(()) };
        let types = (0..self.count).map(|index| (format!("{TYPE_PREFIX}{index}"), empty.clone()));
        let data_sources = types.collect();
        let added = AddedSchemas { data_sources }.encode_to_vec();
        [&schema[..], &added].concat().into()
    }

    /// Answers a request about a probe, and returns None for any other. `configure_request` is the
    /// one that has configured this connection.
    pub fn reply(
        &self,
        method: &str,
        body: &Bytes,
        configure_request: Option<&Bytes>,
    ) -> Option<Reply> {
        let is_read = method == "ReadDataSource";
        if !is_read && !method.starts_with("ValidateData") {
            return None;
        }
        let request = DataSourceRequest::decode(grpc::unframed(body)?).ok()?;
        let index = request.type_name.strip_prefix(TYPE_PREFIX)?.parse().ok()?;
        if !is_read {
            return Some(Reply::with(Some(&Bytes::new())));
        }
        if let Some(configuration) = configure_request.and_then(Configuration::of_request) {
            let mut configured = self.configured.borrow_mut();
            configured.insert(index, configuration.arguments());
        }
        let msgpack = vec![EMPTY_OBJECT];
        let state = Some(DynamicValue { msgpack });
        let response = ReadResponse { state }.encode_to_vec();
        Some(Reply::with(Some(&response.into())))
    }

    pub fn into_configured(self) -> BTreeMap<usize, ProviderArguments> {
        self.configured.into_inner()
    }
}
