//! What each backend's settings mean. This table is deliberately independent of stagectl's own.

/// Stands for the address of the server that keeps `http` states.
pub const SERVER: &str = "states.example.invalid";

pub struct Backend {
    pub kind: &'static str,
    pub has_workspaces: bool,
    /// Arguments that are the same in every layout.
    pub fixed: &'static str,
    pub choices: &'static [Choice],
    /// Settings that do not affect where the state is.
    pub noise: &'static [&'static str],
}

/// A setting that chooses the state.
pub struct Choice {
    pub setting: &'static str,
    /// The variable that Terraform reads if the setting is not given.
    pub variable: Option<&'static str>,
    /// Different ways to write the same value. Each `*` is replaced by the word that identifies the
    /// value.
    pub spellings: &'static [&'static str],
    pub counts: Counts,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Counts {
    Always,
    InDefaultWorkspace,
    InOtherWorkspaces,
}

const fn choice(setting: &'static str, spellings: &'static [&'static str]) -> Choice {
    Choice {
        setting,
        variable: None,
        spellings,
        counts: Counts::Always,
    }
}

impl Choice {
    const fn or_variable(mut self, variable: &'static str) -> Self {
        self.variable = Some(variable);
        self
    }

    const fn only(mut self, counts: Counts) -> Self {
        self.counts = counts;
        self
    }
}

const fn backend(
    kind: &'static str,
    fixed: &'static str,
    choices: &'static [Choice],
    noise: &'static [&'static str],
) -> Backend {
    Backend {
        kind,
        has_workspaces: true,
        fixed,
        choices,
        noise,
    }
}

const BUCKET: Choice = choice("bucket", &["states-*"]);
const KEY: Choice = choice("key", &["shop/*.tfstate"]);
const PREFIX: Choice = choice("prefix", &["shop/*", "shop/*/"]);
const WORKSPACE_PREFIX: Choice =
    choice("workspace_key_prefix", &["spaces-*"]).only(Counts::InOtherWorkspaces);

pub const BACKENDS: [Backend; 13] = [
    backend(
        "local",
        "",
        &[
            choice("path", &["*.tfstate", "./*.tfstate"]).only(Counts::InDefaultWorkspace),
            choice("workspace_dir", &["in-*", "./in-*/"]).only(Counts::InOtherWorkspaces),
        ],
        &[],
    ),
    Backend {
        has_workspaces: false,
        ..backend(
            "http",
            "",
            &[choice(
                "address",
                &[
                    "http://SERVER/shop/*",
                    "http://someone:secret@SERVER/shop/*",
                ],
            )
            .or_variable("TF_HTTP_ADDRESS")],
            &["username=dev", "retry_max=1"],
        )
    },
    backend(
        "s3",
        "",
        &[BUCKET, KEY, WORKSPACE_PREFIX],
        &[
            "region=eu-west-1",
            "profile=dev",
            "endpoint=https://s3.eu-west-1.amazonaws.com",
        ],
    ),
    backend(
        "gcs",
        "",
        &[BUCKET, PREFIX],
        &["impersonate_service_account=dev"],
    ),
    backend(
        "azurerm",
        "container_name = \"states\"",
        &[choice("storage_account_name", &["*"]), KEY],
        &[
            "resource_group_name=dev",
            "subscription_id=1",
            "environment=public",
        ],
    ),
    backend("oss", "", &[BUCKET, PREFIX, KEY], &["tablestore_table=dev"]),
    backend("cos", "", &[BUCKET, PREFIX, KEY], &["accelerate=true"]),
    backend(
        "oci",
        "namespace = \"team\"\nregion = \"eu-frankfurt-1\"",
        &[BUCKET, KEY, WORKSPACE_PREFIX],
        &["config_file_profile=dev"],
    ),
    backend(
        "consul",
        "",
        &[choice("path", &["shop/*"]), choice("datacenter", &["dc-*"])],
        &["gzip=true", "lock=false", "scheme=https"],
    ),
    backend(
        "pg",
        "",
        &[
            choice(
                "conn_str",
                &[
                    "postgres://one@db.invalid/shop_*",
                    "postgresql://two:secret@DB.invalid:5432/shop_*?sslmode=disable",
                    "host=db.invalid dbname='shop_*'",
                ],
            )
            .or_variable("PG_CONN_STR"),
            choice("schema_name", &["of_*"]).or_variable("PG_SCHEMA_NAME"),
        ],
        &["skip_schema_creation=true"],
    ),
    backend(
        "kubernetes",
        "host = \"https://cluster.invalid\"",
        &[
            choice("secret_suffix", &["shop-*"]),
            choice("namespace", &["team-*"]).or_variable("KUBE_NAMESPACE"),
        ],
        &["username=dev", "insecure=true"],
    ),
    backend(
        "remote",
        "hostname = \"hosted.invalid\"\nworkspaces { prefix = \"shop-\" }",
        &[choice("organization", &["team-*"])],
        &["token=dev"],
    ),
    // A `cloud` block takes no -backend-config, so its environments differ only by their
    // workspaces.
    backend(
        "cloud",
        "hostname = \"hosted.invalid\"\norganization = \"team\"\nworkspaces { tags = [\"shop\"] }",
        &[],
        &[],
    ),
];
