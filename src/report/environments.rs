//! Shows what `envs` finds.

use serde::Serialize;
use serde_json::json;

use super::json;
use super::text::Cleaner;
use crate::model::Environment;
use crate::model::secrets::Secrets;
use crate::model::status::length;

#[derive(Default, Serialize)]
pub struct Listed {
    pub name: String,
    pub protected: bool,
    pub lifetime_seconds: Option<u64>,
    /// The environments that exist for a pattern, if they can be listed.
    pub matches: Option<Vec<String>>,
    /// Why the environments of a pattern cannot be listed.
    pub reason: Option<String>,
}

pub fn render(declared: &[Listed], patterns: &[Listed], as_json: bool, secrets: Secrets) -> String {
    let cleaner = Cleaner::new(secrets, &Environment::new());
    if as_json {
        let declared = declared.iter();
        let declared =
            declared.map(|listed| json!({"name": listed.name, "protected": listed.protected}));
        let all = json!({"environments": Vec::from_iter(declared), "patterns": patterns});
        return format!("{:#}\n", json::versioned(&all, None, &cleaner));
    }
    let mut lines = Vec::new();
    for listed in declared.iter().chain(patterns) {
        let protected = if listed.protected { " (protected)" } else { "" };
        let lifetime = match listed.lifetime_seconds {
            Some(seconds) => format!(" (lifetime {})", length(seconds)),
            None => String::new(),
        };
        lines.push(format!("{}{protected}{lifetime}", listed.name));
        match (listed.matches.as_deref(), &listed.reason) {
            (Some([]), _) => lines.push("  (none exists)".to_owned()),
            (Some(names), _) => lines.extend(names.iter().map(|name| format!("  {name}"))),
            (None, Some(reason)) => lines.push(format!("  (cannot be listed: {reason})")),
            (None, None) => {}
        }
    }
    if lines.is_empty() {
        lines.push("no environment is declared".to_owned());
    }
    lines.iter().map(|line| cleaner.line(line) + "\n").collect()
}
