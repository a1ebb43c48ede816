//! Takes apart a value that Terraform marks as sensitive.
//!
//! One password makes a whole YAML document or map sensitive, and after a rotation that is the only
//! record of the old password. So every text inside is masked. But the same value holds hosts and
//! namespaces, which messages and outputs need. A member is therefore a secret, unless its name or
//! its form shows that it is something ordinary.

use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::{SHORTEST, Secrets, parse_leniently};

/// A name that contains one of these is that of a secret.
const SECRET_WORDS: [&str; 7] = ["pass", "pwd", "secret", "token", "key", "credential", "dsn"];

/// These count only as a name's last word, so that `oauth_host` and `webhook_port` are no secrets.
const SECRET_LAST_WORDS: [&str; 5] = ["auth", "licence", "license", "pin", "webhook"];

/// The last words of the names of maps that hold secrets, such as `passwords`.
const SECRET_MAPS: [&str; 6] = ["auth", "credential", "key", "password", "secret", "token"];

/// The last words of names such as `cluster_id`, `DB_HOST` and `storageClass`.
const DESCRIBING_WORDS: [&str; 37] = [
    "account",
    "address",
    "arn",
    "bucket",
    "cidr",
    "claim",
    "class",
    "cluster",
    "database",
    "domain",
    "endpoint",
    "env",
    "environment",
    "host",
    "hostname",
    "id",
    "image",
    "kind",
    "level",
    "mode",
    "name",
    "namespace",
    "override",
    "path",
    "policy",
    "port",
    "project",
    "region",
    "registry",
    "repository",
    "server",
    "tag",
    "type",
    "user",
    "username",
    "version",
    "zone",
];

/// The last words of names whose value, if it looks like a host, is one.
const PLACE_WORDS: [&str; 5] = ["domain", "host", "hostname", "name", "url"];

/// In a map of secrets, a shorter text is still taken for a setting, such as `retries: 3`.
const SHORTEST_IN_SECRET_MAP: usize = 4;

/// A longer run of letters is taken for a generated one.
const LONGEST_WORD: usize = 14;

/// Parsing takes several times a document's size. A larger one is masked by its lines alone.
const LARGEST_DOCUMENT: usize = 4 << 20;

/// Where a text was found.
#[derive(Clone, Copy, Default)]
struct Place<'a> {
    /// The name of the nearest member. It is `None` for a value that is marked as a whole.
    name: Option<&'a str>,
    /// The text is in a sensitive variable, all of which the user has declared secret.
    is_in_variable: bool,
    is_in_secret_map: bool,
    /// The text is the `database` or the `username` of a map that is called `auth`.
    is_setting_of_login: bool,
}

/// The table in the parent module says where each of these is masked.
enum Treatment {
    Secret,
    Word,
    Part,
}

impl<'a> Place<'a> {
    fn of_member(self, name: &'a str) -> Self {
        let is_secret_map = ends_with_one_of(self.name.unwrap_or_default(), &SECRET_MAPS);
        Self {
            name: Some(name),
            is_in_variable: self.is_in_variable,
            is_in_secret_map: self.is_in_secret_map || is_secret_map,
            is_setting_of_login: self.name == Some("auth")
                && ["database", "username"].contains(&name),
        }
    }

    fn treatment_of(self, text: &str) -> Treatment {
        let Some(name) = self.name else {
            return Treatment::Secret;
        };
        if self.is_in_variable {
            return Treatment::Secret;
        }
        // `KEYCLOAK_URL` and `secretName` are named like secrets, but may hold a plain host.
        if ends_with_one_of(name, &PLACE_WORDS) && is_host(text) {
            return Treatment::Part;
        }
        if is_named_like_a_secret(name) {
            return Treatment::Secret;
        }
        // In `passwords: {database: …}`, the name only says whose password it is.
        let describes = ends_with_one_of(name, &DESCRIBING_WORDS);
        // But charts keep the names of the user and the database beside the password, under `auth`.
        let may_describe = !self.is_in_secret_map || self.is_setting_of_login;
        if describes && may_describe && !may_carry_secret(text) {
            return Treatment::Part;
        }
        if is_host(text) {
            return Treatment::Part;
        }
        if self.is_in_secret_map && !describes && text.len() >= SHORTEST_IN_SECRET_MAP {
            return Treatment::Secret;
        }
        if text.len() < SHORTEST {
            Treatment::Part
        } else if is_plain_words(text) {
            Treatment::Word
        } else {
            Treatment::Secret
        }
    }
}

pub fn is_named_like_a_secret(name: &str) -> bool {
    let lower = name.to_lowercase();
    SECRET_WORDS.iter().any(|word| lower.contains(word))
        || ends_with_one_of(name, &SECRET_LAST_WORDS)
}

/// Whether the last word of a name such as `DB_HOST` or `clusterNames` is one of `words`, or its
/// plural.
fn ends_with_one_of(name: &str, words: &[&str]) -> bool {
    let mut last = name.rsplit(['_', '-', '.', '/']).next().unwrap_or(name);
    // In camel case, the last word starts with the last run of capitals, as in `roleARN`.
    if let Some(capital) = last.rfind(char::is_uppercase) {
        last = &last[last[..capital].trim_end_matches(char::is_uppercase).len()..];
    }
    let last = last.to_lowercase();
    words.contains(&last.as_str()) || words.contains(&last.trim_end_matches('s'))
}

/// Whether the text has room for a secret, whatever it describes: an assignment, a query, or a
/// URL's path as in a webhook.
fn may_carry_secret(text: &str) -> bool {
    let address = text.split_once("://").map_or("", |(_, address)| address);
    text.contains('=') || address.trim_end_matches('/').contains('/')
}

/// Whether the text is a domain name or an IPv4 address, with at most a scheme and a port.
fn is_host(text: &str) -> bool {
    let address = text.split_once("://").map_or(text, |(_, address)| address);
    let address = address.trim_end_matches('/');
    let host = match address.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() => host,
        _ => address,
    };
    let is_in_domain = |character| matches!(character, 'a'..='z' | '0'..='9' | '-' | '.');
    let has_top_level = host.rsplit_once('.').is_some_and(|(_, last)| is_word(last));
    let is_domain = host.chars().all(is_in_domain) && has_top_level;
    let is_whole = !text.contains(char::is_whitespace);
    is_whole && (is_domain || host.parse::<std::net::Ipv4Addr>().is_ok())
}

/// Whether the text is like `production` or `shop-eu-1`.
fn is_plain_words(text: &str) -> bool {
    text.split('-')
        .all(|piece| is_word(piece) || piece.parse::<u8>().is_ok())
}

fn is_word(text: &str) -> bool {
    (1..=LONGEST_WORD).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_lowercase())
}

impl Secrets {
    pub fn add_variable(&self, value: &Value) {
        let place = Place {
            is_in_variable: true,
            ..Place::default()
        };
        self.add_value(value, place);
    }

    /// Adds an attribute or an output, or the part of one that Terraform marks as sensitive.
    pub fn add_marked(&self, value: &Value) {
        self.add_value(value, Place::default());
    }

    fn add_value(&self, value: &Value, place: Place<'_>) {
        match value {
            Value::String(text) => self.add_text(text, place),
            Value::Number(number) => self.add_text(&number.to_string(), place),
            Value::Array(items) => {
                for item in items {
                    self.add_value(item, place);
                }
            }
            Value::Object(members) => {
                for (key, member) in members {
                    self.add_value(member, place.of_member(name_of(key, members)));
                }
            }
            Value::Null | Value::Bool(_) => {}
        }
    }

    fn add_text(&self, text: &str, place: Place<'_>) {
        match place.treatment_of(text) {
            Treatment::Secret => self.add(text),
            Treatment::Word => self.add_word(text),
            Treatment::Part => self.add_part(text),
        }
        if let Some(password) = password_in_url(text) {
            self.add(&password);
        }
        let in_document = Place {
            name: Some(""),
            ..Place::default()
        };
        for document in documents_in(text) {
            self.add_value(&document, in_document);
        }
    }
}

/// In `{name: DB_PASSWORD, value: …}`, the value goes by the name beside it.
fn name_of<'a>(key: &'a str, members: &'a Map<String, Value>) -> &'a str {
    match members.get("name") {
        Some(Value::String(name)) if key == "value" => name,
        _ => key,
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
    let mut documents = match serde_json::from_str::<&RawValue>(text) {
        Ok(json) => vec![parse_leniently(json)],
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
    let mut settings = Vec::new();
    for line in text.lines().map(str::trim) {
        if let Some((name, value)) = line.split_once(": ") {
            let parsed = serde_saphyr::from_str(line);
            match parsed {
                Ok(setting) => settings.push(setting),
                // A value with further colons would be taken apart again, once for each of them.
                Err(_) if value.contains(": ") => {}
                Err(_) => settings.push(json!({ name: value })),
            }
        }
    }
    settings
}
