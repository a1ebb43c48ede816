//! Says which settings choose the state in each backend, and how the backend combines them.
//!
//! The rules follow `internal/backend` and `internal/cloud` in the source of Terraform and
//! OpenTofu. A server is always an alias, since one server can have several names and ports.

use std::path::{Path, PathBuf};

use super::servers::{self, HttpAddress, PostgresConnection};
use super::{Part, Source, StateLocation, Value};
use crate::model::Environment;
use crate::project::workspace::{BackendSettings, Setting};

const DEFAULT_WORKSPACE: &str = "default";
const STATE_FILE: &str = "terraform.tfstate";

/// Everything that Terraform would get and that can choose a state.
pub struct Inputs<'a> {
    /// The backend's type, or `cloud`.
    pub backend: &'a str,
    pub settings: &'a BackendSettings,
    pub environment: &'a Environment,
    pub workspace: &'a str,
    pub opentofu: bool,
    /// Turns a path from the root module into an absolute one without links.
    pub real_path: &'a dyn Fn(&Path) -> PathBuf,
}

pub fn locate(inputs: &Inputs<'_>) -> StateLocation {
    let parts = match inputs.backend {
        "local" => local(inputs),
        "http" => http(inputs),
        "s3" => s3(inputs),
        "gcs" => gcs(inputs),
        "azurerm" => azurerm(inputs),
        "oss" => prefixed_key(inputs, "env:"),
        "cos" => prefixed_key(inputs, ""),
        "oci" => oci(inputs),
        "consul" => consul(inputs),
        "pg" => pg(inputs),
        "kubernetes" => kubernetes(inputs),
        "remote" | "cloud" => hosted(inputs),
        // Of a state store, or a backend that is newer than this table, only the workspace is
        // known.
        _ => vec![inputs.part(|reader| {
            reader.workspace();
            None
        })],
    };
    StateLocation {
        backend: inputs.backend.to_owned(),
        parts,
        init_chooses_workspace: init_chooses_workspace(inputs),
    }
}

fn init_chooses_workspace(inputs: &Inputs<'_>) -> bool {
    let has_several = match inputs.backend {
        "cloud" => inputs.get("workspaces.name", &[]) == Setting::Unset,
        "remote" => matches!(inputs.get("workspaces.prefix", &[]), Setting::Text(_)),
        _ => false,
    };
    has_several && inputs.workspace == DEFAULT_WORKSPACE
}

/// Reads the settings of one part, and records them as its sources. Its methods return `None` for a
/// value that is unknown.
struct PartReader<'a> {
    inputs: &'a Inputs<'a>,
    workspace: Option<String>,
    sources: Vec<Source>,
}

impl Inputs<'_> {
    fn part(&self, value: impl FnOnce(&mut PartReader<'_>) -> Option<Value>) -> Part {
        let mut reader = PartReader {
            inputs: self,
            workspace: None,
            sources: Vec::new(),
        };
        Part {
            value: value(&mut reader).unwrap_or(Value::Unknown),
            workspace: reader.workspace,
            sources: reader.sources,
        }
    }

    /// A part that is just one setting.
    fn required(&self, setting: &'static str, variables: &[&str]) -> Part {
        self.part(|reader| reader.required(setting, variables).map(Value::Exact))
    }

    /// A setting, or else the first of the variables that the backend falls back on.
    fn get(&self, setting: &str, variables: &[&str]) -> Setting<'_> {
        let written = self.settings.get(setting);
        if !matches!(written, Setting::Unset | Setting::Text("")) {
            return written;
        }
        match variables.iter().find_map(|name| self.variable(name)) {
            Some(value) => Setting::Text(value),
            None => written,
        }
    }

    fn variable(&self, name: &str) -> Option<&str> {
        let value = self.environment.get(name).map(String::as_str);
        value.filter(|value| !value.is_empty())
    }
}

impl PartReader<'_> {
    fn record_source(&mut self, setting: &'static str, text: &str) {
        if !text.is_empty() {
            let text = text.to_owned();
            self.sources.push(Source { setting, text });
        }
    }

    fn workspace(&mut self) -> String {
        let name = self.inputs.workspace;
        self.workspace = Some(name.to_owned());
        if name != DEFAULT_WORKSPACE {
            self.record_source("workspace", name);
        }
        name.to_owned()
    }

    fn optional(
        &mut self,
        setting: &'static str,
        variables: &[&str],
        default: &str,
    ) -> Option<String> {
        match self.inputs.get(setting, variables) {
            Setting::Text(text) => {
                self.record_source(setting, text);
                Some(text.to_owned())
            }
            Setting::Unset => Some(default.to_owned()),
            Setting::Unknown => None,
        }
    }

    /// Reads a setting that the backend needs. If it is missing, the user must give it in some way
    /// that stagectl cannot see, so its value is unknown.
    fn required(&mut self, setting: &'static str, variables: &[&str]) -> Option<String> {
        let text = self.optional(setting, variables, "");
        text.filter(|text| !text.is_empty())
    }

    /// The host and port in a setting, or an empty text if the setting is not given.
    fn server(&mut self, setting: &'static str, variables: &[&str]) -> Option<String> {
        match self.inputs.get(setting, variables) {
            Setting::Unset | Setting::Text("") => Some(String::new()),
            Setting::Text(address) => {
                let server = servers::host_and_port(address)?;
                self.record_source(setting, servers::subdomains(&server));
                Some(server)
            }
            Setting::Unknown => None,
        }
    }
}

/// Joins a path as Go's `path.Join` does, but with no slash at the start.
fn join(pieces: &[&str]) -> Value {
    let mut segments = Vec::new();
    for segment in pieces.iter().flat_map(|piece| piece.split('/')) {
        match segment {
            "" | "." => {}
            ".." if segments.last().is_some_and(|last| *last != "..") => {
                segments.pop();
            }
            _ => segments.push(segment),
        }
    }
    Value::Exact(segments.join("/"))
}

fn local(inputs: &Inputs<'_>) -> Vec<Part> {
    let file = inputs.part(|reader| {
        let workspace = reader.workspace();
        let path = if workspace == DEFAULT_WORKSPACE {
            PathBuf::from(reader.optional("path", &[], STATE_FILE)?)
        } else {
            let folder = reader.optional("workspace_dir", &[], "terraform.tfstate.d")?;
            Path::new(&folder).join(workspace).join(STATE_FILE)
        };
        let path = (inputs.real_path)(&path);
        Some(Value::Exact(path.display().to_string()))
    });
    vec![file]
}

/// This backend has no workspaces.
fn http(inputs: &Inputs<'_>) -> Vec<Part> {
    let address = match inputs.get("address", &["TF_HTTP_ADDRESS"]) {
        Setting::Text(text) => HttpAddress::parse(text),
        Setting::Unset | Setting::Unknown => None,
    };
    let address = address.as_ref();
    let path = inputs.part(|reader| {
        let path = &address?.path;
        reader.record_source("address", path);
        Some(join(&[path]))
    });
    // A query may choose the state, or only carry a token.
    let query = inputs.part(|reader| {
        let query = &address?.query;
        reader.record_source("address", query);
        Some(Value::Alias(query.clone()))
    });
    let project = inputs.part(|reader| {
        let Some(project) = &address?.gitlab_project else {
            return Some(Value::Exact(String::new()));
        };
        reader.record_source("address", project);
        // GitLab takes a project's path in the place of its number.
        let own_path = inputs.variable("CI_PROJECT_PATH").unwrap_or_default();
        if project.parse::<u64>().is_ok() {
            Some(Value::Exact(project.clone()))
        } else if project.eq_ignore_ascii_case(own_path) {
            Some(Value::Exact(inputs.variable("CI_PROJECT_ID")?.to_owned()))
        } else {
            Some(Value::Alias(project.to_lowercase()))
        }
    });
    let server = inputs.part(|reader| {
        let address = address?;
        // One GitLab serves all environments, so its host's name is no evidence for any of them.
        if address.gitlab_project.is_none() {
            reader.record_source("address", servers::subdomains(&address.server));
        }
        Some(Value::Alias(address.server.clone()))
    });
    vec![path, query, project, server]
}

fn s3(inputs: &Inputs<'_>) -> Vec<Part> {
    let key = inputs.part(|reader| {
        let workspace = reader.workspace();
        let key = reader.required("key", &[])?;
        if workspace == DEFAULT_WORKSPACE {
            return Some(join(&[&key]));
        }
        let prefix = reader.optional("workspace_key_prefix", &[], "env:")?;
        Some(join(&[&prefix, &workspace, &key]))
    });
    // A bucket's name is unique within one partition of AWS, or on one compatible server.
    let server = inputs.part(|reader| {
        let mut server = reader.server("endpoints.s3", &[])?;
        if server.is_empty() {
            let variables = ["AWS_ENDPOINT_URL_S3", "AWS_S3_ENDPOINT", "AWS_ENDPOINT_URL"];
            server = reader.server("endpoint", &variables)?;
        }
        if !server.is_empty() && !server.contains(".amazonaws.com") {
            return Some(Value::Alias(server));
        }
        let partition = match inputs.get("region", &["AWS_REGION", "AWS_DEFAULT_REGION"]) {
            Setting::Text(region) if region.starts_with("cn-") => "aws-cn",
            Setting::Text(region) if region.starts_with("us-gov-") => "aws-us-gov",
            _ => "aws",
        };
        Some(Value::Exact(partition.to_owned()))
    });
    vec![key, inputs.required("bucket", &[]), server]
}

fn gcs(inputs: &Inputs<'_>) -> Vec<Part> {
    let object = inputs.part(|reader| {
        let file = format!("{}.tfstate", reader.workspace());
        Some(join(&[&reader.optional("prefix", &[], "")?, &file]))
    });
    let endpoint = inputs.part(|reader| {
        let variables = [
            "GOOGLE_BACKEND_STORAGE_CUSTOM_ENDPOINT",
            "GOOGLE_STORAGE_CUSTOM_ENDPOINT",
        ];
        let endpoint = reader.server("storage_custom_endpoint", &variables);
        endpoint.map(Value::Alias)
    });
    vec![object, inputs.required("bucket", &[]), endpoint]
}

/// The path, with the workspace appended after a separator.
fn suffixed(inputs: &Inputs<'_>, setting: &'static str, separator: &str) -> Part {
    inputs.part(|reader| {
        let workspace = reader.workspace();
        let mut path = reader.required(setting, &[])?;
        if workspace != DEFAULT_WORKSPACE {
            path = format!("{path}{separator}{workspace}");
        }
        Some(join(&[&path]))
    })
}

fn azurerm(inputs: &Inputs<'_>) -> Vec<Part> {
    // An account's name is unique within one of Azure's clouds, whatever its subscription is.
    let cloud = inputs.part(|_| match inputs.get("environment", &["ARM_ENVIRONMENT"]) {
        Setting::Unset | Setting::Text("") => Some(Value::Alias("public".to_owned())),
        Setting::Text(name) => Some(Value::Alias(name.to_lowercase())),
        Setting::Unknown => None,
    });
    let metadata_host = inputs.part(|reader| {
        let variables = ["ARM_METADATA_HOSTNAME", "ARM_METADATA_HOST"];
        reader.server("metadata_host", &variables).map(Value::Alias)
    });
    vec![
        suffixed(inputs, "key", "env:"),
        inputs.required("container_name", &[]),
        inputs.required("storage_account_name", &[]),
        cloud,
        metadata_host,
    ]
}

/// Alibaba's and Tencent's backends put the prefix before the default workspace's key too.
fn prefixed_key(inputs: &Inputs<'_>, default_prefix: &str) -> Vec<Part> {
    let object = inputs.part(|reader| {
        let workspace = reader.workspace();
        let key = reader.optional("key", &[], STATE_FILE)?;
        let prefix = reader.optional("prefix", &[], default_prefix)?;
        if workspace == DEFAULT_WORKSPACE {
            return Some(join(&[&prefix, &key]));
        }
        Some(join(&[&prefix, &workspace, &key]))
    });
    vec![object, inputs.required("bucket", &[])]
}

fn oci(inputs: &Inputs<'_>) -> Vec<Part> {
    let object = inputs.part(|reader| {
        let workspace = reader.workspace();
        let key = reader.optional("key", &["OCI_key", "key"], STATE_FILE)?;
        if workspace == DEFAULT_WORKSPACE {
            return Some(join(&[&key]));
        }
        let variables = ["OCI_workspace_key_prefix", "workspace_key_prefix"];
        let prefix = reader.optional("workspace_key_prefix", &variables, "tf-state-env")?;
        Some(join(&[&prefix, &workspace, &key]))
    });
    vec![
        object,
        inputs.required("bucket", &["OCI_bucket", "bucket"]),
        inputs.required("namespace", &["OCI_namespace", "namespace"]),
        inputs.required("region", &["OCI_region", "region"]),
    ]
}

fn consul(inputs: &Inputs<'_>) -> Vec<Part> {
    // If no datacenter is named, the state is in the agent's datacenter.
    let datacenter = inputs.part(|reader| {
        let name = reader.optional("datacenter", &[], "")?;
        if !name.is_empty() {
            return Some(Value::Exact(name.to_lowercase()));
        }
        Some(Value::Alias(name))
    });
    let agent = inputs.part(|reader| {
        let agent = reader.server("address", &["CONSUL_HTTP_ADDR"]);
        agent.map(Value::Alias)
    });
    // Consul's client reads these itself, and the backend has no setting for them.
    let tenant = |variable: &'static str| {
        inputs.part(|reader| reader.optional(variable, &[variable], "").map(Value::Alias))
    };
    vec![
        suffixed(inputs, "path", "-env:"),
        tenant("CONSUL_NAMESPACE"),
        tenant("CONSUL_PARTITION"),
        datacenter,
        agent,
    ]
}

fn pg(inputs: &Inputs<'_>) -> Vec<Part> {
    let row = inputs.part(|reader| Some(Value::Exact(reader.workspace())));
    let table = inputs.part(|reader| {
        if !inputs.opentofu {
            return Some(Value::Exact("states".to_owned()));
        }
        let table = reader.optional("table_name", &["PG_TABLE_NAME"], "states");
        table.map(Value::Exact)
    });
    let schema = inputs.part(|reader| {
        let schema = reader.optional("schema_name", &["PG_SCHEMA_NAME"], "terraform_remote_state");
        schema.map(Value::Exact)
    });
    let connection = match inputs.get("conn_str", &["PG_CONN_STR"]) {
        Setting::Text(text) => PostgresConnection::parse(text, inputs.environment),
        Setting::Unset => PostgresConnection::parse("", inputs.environment),
        Setting::Unknown => None,
    };
    let connection = connection.as_ref();
    let database = inputs.part(|reader| {
        let name = connection?.database.as_ref()?;
        reader.record_source("conn_str", name);
        Some(Value::Exact(name.clone()))
    });
    let server = inputs.part(|reader| {
        let server = connection?.server.as_ref()?;
        reader.record_source("conn_str", servers::subdomains(server));
        Some(Value::Alias(server.clone()))
    });
    vec![row, table, schema, database, server]
}

fn kubernetes(inputs: &Inputs<'_>) -> Vec<Part> {
    let secret = inputs.part(|reader| {
        let workspace = reader.workspace();
        let suffix = reader.required("secret_suffix", &[])?;
        Some(Value::Exact(format!("tfstate-{workspace}-{suffix}")))
    });
    let namespace = inputs.part(|reader| {
        let namespace = reader.optional("namespace", &["KUBE_NAMESPACE"], "default");
        namespace.map(Value::Exact)
    });
    let cluster = inputs.part(|reader| {
        let host = reader.server("host", &["KUBE_HOST"])?;
        if !host.is_empty() {
            return Some(Value::Alias(host));
        }
        // A kubeconfig can lead to any cluster, so the value is unknown. These settings are read
        // only to record them as sources, since they may hold an environment's name.
        reader.optional("config_context_cluster", &["KUBE_CTX_CLUSTER"], "");
        reader.optional("config_context", &["KUBE_CTX"], "");
        reader.optional("config_path", &["KUBE_CONFIG_PATH"], "");
        reader.optional("config_paths", &["KUBE_CONFIG_PATHS"], "");
        None
    });
    vec![secret, namespace, cluster]
}

/// HCP Terraform and compatible services, through the `cloud` block or the `remote` backend.
fn hosted(inputs: &Inputs<'_>) -> Vec<Part> {
    let is_cloud = inputs.backend == "cloud";
    let workspace = inputs.part(|reader| {
        let fixed = reader.optional("workspaces.name", &[], "");
        if let Some(name) = fixed.as_ref().filter(|name| !name.is_empty()) {
            return Some(Value::Exact(name.to_lowercase()));
        }
        let name = reader.workspace();
        // Neither `cloud` nor `remote` has a default workspace, and a fixed name wins over the
        // selected one. In both cases the workspace's name says nothing of the state.
        if fixed.is_none() || name == DEFAULT_WORKSPACE {
            reader.workspace = None;
            return None;
        }
        // `remote` does not repeat a prefix that the name has already.
        let prefix = reader.optional("workspaces.prefix", &[], "")?;
        let rest = name.strip_prefix(&prefix).unwrap_or(&name);
        Some(Value::Exact(format!("{prefix}{rest}").to_lowercase()))
    });
    let organization = inputs.part(|reader| {
        let variable = is_cloud.then_some("TF_CLOUD_ORGANIZATION");
        let name = reader.required("organization", variable.as_slice())?;
        Some(Value::Exact(name.to_lowercase()))
    });
    let host = inputs.part(|reader| {
        let variable = is_cloud.then_some("TF_CLOUD_HOSTNAME");
        let host = reader.server("hostname", variable.as_slice())?;
        if host.is_empty() {
            return Some(Value::Alias("app.terraform.io".to_owned()));
        }
        Some(Value::Alias(host))
    });
    vec![workspace, organization, host]
}
