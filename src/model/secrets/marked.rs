//! Takes apart a value that Terraform marks as sensitive.
//!
//! One password makes a whole YAML document or map sensitive, and after a rotation that is the only
//! record of the old password. So every text inside is masked. But the same value holds hosts and
//! namespaces, which messages and outputs need. A member's name decides whether it is treated as a
//! secret or only as a part of one.

use serde_json::Value;

use super::Secrets;

const SECRET_WORDS: [&str; 6] = ["pass", "secret", "token", "key", "credential", "dsn"];

/// The last words of names such as `cluster_id` and `DB_HOST`.
const DESCRIBING_WORDS: [&str; 20] = [
    "address",
    "arn",
    "database",
    "domain",
    "endpoint",
    "host",
    "hostname",
    "id",
    "ids",
    "name",
    "names",
    "namespace",
    "port",
    "region",
    "server",
    "type",
    "user",
    "username",
    "version",
    "zone",
];

/// Parsing takes several times a document's size. A larger one is masked by its lines alone.
const LARGEST_DOCUMENT: usize = 4 << 20;

/// What a text was found in.
#[derive(Clone, Copy)]
enum Container {
    /// A sensitive variable, all of which the user has declared secret.
    Variable,
    /// A map, a list or an object, such as a Kubernetes Secret's `data`.
    Collection,
    /// JSON or YAML in a string, such as a release's `values`.
    Document,
}

pub fn is_named_like_a_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    SECRET_WORDS.iter().any(|word| name.contains(word))
}

fn is_named_like_a_description(name: &str) -> bool {
    let last_word = name.rsplit(['_', '-', '.']).next().unwrap_or(name);
    DESCRIBING_WORDS.contains(&last_word.to_lowercase().as_str())
}

impl Container {
    /// Whether a member of this name is a secret by itself, and not only a part.
    fn holds_secret_in(self, name: &str) -> bool {
        match self {
            Self::Variable => true,
            Self::Collection => is_named_like_a_secret(name) || !is_named_like_a_description(name),
            Self::Document => is_named_like_a_secret(name),
        }
    }
}

impl Secrets {
    pub fn add_variable(&self, value: &Value) {
        self.add_member("", value, Container::Variable);
    }

    /// Adds an attribute or an output, or the part of one that Terraform marks as sensitive.
    pub fn add_marked(&self, value: &Value) {
        self.add_member("", value, Container::Collection);
    }

    fn add_member(&self, name: &str, value: &Value, container: Container) {
        match value {
            Value::String(text) => self.add_text(text, container.holds_secret_in(name)),
            Value::Number(number) => {
                self.add_text(&number.to_string(), container.holds_secret_in(name));
            }
            Value::Array(items) => {
                for item in items {
                    self.add_member(name, item, container);
                }
            }
            Value::Object(members) => {
                for (name, member) in members {
                    self.add_member(name, member, container);
                }
            }
            Value::Null | Value::Bool(_) => {}
        }
    }

    fn add_text(&self, text: &str, is_secret: bool) {
        if is_secret {
            self.add(text);
        } else {
            self.add_part(text);
        }
        if let Some(password) = password_in_url(text) {
            self.add(&password);
        }
        for document in documents_in(text) {
            self.add_member("", &document, Container::Document);
        }
    }
}

fn password_in_url(text: &str) -> Option<String> {
    let url = url::Url::parse(text).ok()?;
    let password = percent_encoding::percent_decode_str(url.password()?);
    Some(password.decode_utf8_lossy().into_owned())
}

fn documents_in(text: &str) -> Vec<Value> {
    if text.len() > LARGEST_DOCUMENT {
        return Vec::new();
    }
    let may_be_yaml = text.contains(": ") || text.contains(":\n");
    let mut documents = match serde_json::from_str(text) {
        Ok(document) => vec![document],
        Err(_) if may_be_yaml => yaml_documents(text),
        Err(_) => Vec::new(),
    };
    // Any text parses as a YAML scalar, so keeping scalars would recurse for ever.
    documents.retain(|document: &Value| document.is_object() || document.is_array());
    documents
}

/// Helm accepts YAML that a strict parser refuses, such as a repeated key. If the text does not
/// parse, each line is parsed separately.
fn yaml_documents(text: &str) -> Vec<Value> {
    if let Ok(documents) = serde_saphyr::from_multiple(text) {
        return documents;
    }
    let settings = text.lines().filter(|line| line.contains(": "));
    settings
        .filter_map(|line| serde_saphyr::from_str(line.trim()).ok())
        .collect()
}
