//! The fields of Terraform's plugin protocol 6 that the provider uses.

use std::collections::HashMap;

use prost::Message;

pub const SEVERITY_ERROR: i32 = 1;

#[derive(Message)]
pub struct DynamicValue {
    #[prost(bytes, tag = 1)]
    pub msgpack: Vec<u8>,
}

#[derive(Message)]
pub struct Diagnostic {
    #[prost(int32, tag = 1)]
    pub severity: i32,
    #[prost(string, tag = 2)]
    pub summary: String,
}

#[derive(Message)]
pub struct AttributePath {
    #[prost(message, repeated, tag = 1)]
    pub steps: Vec<Step>,
}

#[derive(Message)]
pub struct Step {
    #[prost(string, tag = 1)]
    pub attribute_name: String,
}

#[derive(Message)]
pub struct SchemaResponse {
    #[prost(message, optional, tag = 1)]
    pub provider: Option<Schema>,
    #[prost(map = "string, message", tag = 2)]
    pub resources: HashMap<String, Schema>,
    #[prost(map = "string, message", tag = 3)]
    pub data_sources: HashMap<String, Schema>,
    #[prost(map = "string, message", tag = 8)]
    pub ephemeral_resources: HashMap<String, Schema>,
}

#[derive(PartialEq, Message)]
pub struct Schema {
    #[prost(message, optional, tag = 2)]
    pub block: Option<Block>,
}

#[derive(PartialEq, Message)]
pub struct Block {
    #[prost(message, repeated, tag = 2)]
    pub attributes: Vec<Attribute>,
}

#[derive(PartialEq, Message)]
pub struct Attribute {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub type_json: String,
    #[prost(bool, tag = 4)]
    pub required: bool,
    #[prost(bool, tag = 5)]
    pub optional: bool,
    #[prost(bool, tag = 6)]
    pub computed: bool,
    #[prost(bool, tag = 7)]
    pub sensitive: bool,
}

#[derive(Message)]
pub struct UpgradeRequest {
    #[prost(message, optional, tag = 3)]
    pub raw_state: Option<RawState>,
}

#[derive(Message)]
pub struct MoveRequest {
    #[prost(message, optional, tag = 4)]
    pub source_state: Option<RawState>,
    #[prost(string, tag = 5)]
    pub target_type_name: String,
}

/// The fields that are appended to the schema when the provider is served as an installed one.
#[derive(Message)]
pub struct Announcement {
    #[prost(message, optional, tag = 6)]
    pub capabilities: Option<Capabilities>,
    #[prost(bytes, tag = 99)]
    pub padding: Vec<u8>,
}

#[derive(Message)]
pub struct Capabilities {
    #[prost(bool, tag = 2)]
    pub get_provider_schema_optional: bool,
    #[prost(bool, tag = 3)]
    pub move_resource_state: bool,
}

#[derive(Message)]
pub struct RawState {
    #[prost(bytes, tag = 1)]
    pub json: Vec<u8>,
}

#[derive(Message)]
pub struct ConfigureResponse {
    #[prost(message, repeated, tag = 1)]
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Message)]
pub struct OpenResponse {
    #[prost(message, repeated, tag = 1)]
    pub diagnostics: Vec<Diagnostic>,
    #[prost(message, optional, tag = 3)]
    pub result: Option<DynamicValue>,
    /// Terraform hands this back when it closes the resource.
    #[prost(string, tag = 4)]
    pub token: String,
}

#[derive(Message)]
pub struct CloseRequest {
    #[prost(string, tag = 1)]
    pub type_name: String,
    #[prost(string, tag = 2)]
    pub token: String,
}

/// Holds a resource's state, or the configuration of a data source, an ephemeral resource or the
/// provider.
#[derive(Message)]
pub struct ReadRequest {
    #[prost(string, tag = 1)]
    pub type_name: String,
    #[prost(message, optional, tag = 2)]
    pub value: Option<DynamicValue>,
}

/// Answers an upgrade and both kinds of read.
#[derive(Message)]
pub struct StateResponse {
    #[prost(message, optional, tag = 1)]
    pub state: Option<DynamicValue>,
    #[prost(message, repeated, tag = 2)]
    pub diagnostics: Vec<Diagnostic>,
}

/// Asks for a plan, with the proposed state, or for an apply, with the planned one.
#[derive(Message)]
pub struct ChangeRequest {
    #[prost(string, tag = 1)]
    pub type_name: String,
    #[prost(message, optional, tag = 2)]
    pub prior: Option<DynamicValue>,
    #[prost(message, optional, tag = 3)]
    pub next: Option<DynamicValue>,
    #[prost(message, optional, tag = 4)]
    pub config: Option<DynamicValue>,
}

#[derive(Message)]
pub struct PlanResponse {
    #[prost(message, optional, tag = 1)]
    pub state: Option<DynamicValue>,
    #[prost(message, repeated, tag = 2)]
    pub requires_replace: Vec<AttributePath>,
}

#[derive(Message)]
pub struct ApplyResponse {
    #[prost(message, optional, tag = 1)]
    pub state: Option<DynamicValue>,
    #[prost(message, repeated, tag = 3)]
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Message)]
pub struct ImportRequest {
    #[prost(string, tag = 1)]
    pub type_name: String,
    #[prost(string, tag = 2)]
    pub id: String,
}

#[derive(Message)]
pub struct ImportResponse {
    #[prost(message, repeated, tag = 1)]
    pub imported: Vec<Imported>,
    #[prost(message, repeated, tag = 2)]
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Message)]
pub struct Imported {
    #[prost(string, tag = 1)]
    pub type_name: String,
    #[prost(message, optional, tag = 2)]
    pub state: Option<DynamicValue>,
}
