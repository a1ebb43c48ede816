//! Tells the user how to reach GitLab's managed state with plain Terraform.

use super::first_set;
use super::state::{is_gitlab, variable};
use crate::model::Environment;

/// Returns an `export` command that gives plain Terraform the managed state's settings from
/// `environment`. The password appears only as a variable, such as `$CI_JOB_TOKEN`.
pub fn export_line(environment: &Environment) -> Option<String> {
    let value = |argument| first_set(environment, &[&variable(argument)]);
    let assign = |argument, value| {
        Some(format!(
            "{}={}",
            variable(argument),
            shlex::try_quote(value).ok()?
        ))
    };
    let mut words = Vec::new();
    for argument in ["address", "lock_address", "unlock_address"] {
        if let Some(address) = value(argument)
            && is_gitlab(environment, address)
            && let Some(assignment) = assign(argument, address)
        {
            words.push(assignment);
        }
    }
    if words.is_empty() {
        return None;
    }
    for argument in ["lock_method", "unlock_method", "username"] {
        if let Some(value) = value(argument)
            && let Some(assignment) = assign(argument, value)
        {
            words.push(assignment);
        }
    }
    let holds_password = |name: &&str| {
        value("password").is_some_and(|password| first_set(environment, &[name]) == Some(password))
    };
    let source = ["CI_JOB_TOKEN", "TF_PASSWORD"]
        .into_iter()
        .find(holds_password);
    if let Some(name) = source {
        words.push(format!("{}=\"${name}\"", variable("password")));
    }
    Some(format!("export {}", words.join(" ")))
}
