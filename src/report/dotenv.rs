//! Writes outputs as a GitLab dotenv report. GitLab has no quoting and rejects a whole file that
//! breaks a limit, so an output that cannot arrive unchanged is left out.

use std::collections::BTreeMap;

use serde_json::Value;

use super::text::Cleaner;

/// The prefix keeps an output from setting a variable such as `PATH` or `TF_HTTP_ADDRESS` in later
/// jobs.
const PREFIX: &str = "TF_OUTPUT_";
const MOST_VARIABLES: usize = 20;
/// This stays under GitLab's 5 KiB, even if compressing the artifact makes it a little larger.
const MOST_BYTES: usize = 5000;
const LONGEST_NAME: usize = 255;

#[derive(Default)]
pub struct Dotenv {
    pub text: String,
    pub warnings: Vec<String>,
    names: Vec<String>,
}

impl Dotenv {
    pub fn of(outputs: &BTreeMap<String, Value>, cleaner: &Cleaner) -> Self {
        let mut dotenv = Self::default();
        for (output, value) in outputs.iter().filter(|(_, value)| !value.is_null()) {
            if let Err(reason) = dotenv.add(output, value, cleaner) {
                let warning = format!("output `{output}` is not in the dotenv file: {reason}");
                dotenv.warnings.push(warning);
            }
        }
        dotenv
    }

    fn add(&mut self, output: &str, value: &Value, cleaner: &Cleaner) -> Result<(), &'static str> {
        let name = format!("{PREFIX}{}", output.to_ascii_uppercase().replace('-', "_"));
        if name.len() > LONGEST_NAME || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        {
            return Err("its name cannot be that of a variable");
        }
        if self.names.contains(&name) {
            return Err("another output has the same variable");
        }
        let text = value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned);
        if text.contains(['\n', '\t']) || text.trim() != text {
            return Err("it is not one line of plain text");
        }
        if cleaner.output(value) != *value {
            return Err(
                "it holds a sensitive value or a control character; `stagectl output` prints it",
            );
        }
        if text.contains('$') {
            return Err("GitLab would expand the `$` in it");
        }
        let line = format!("{name}={text}\n");
        if self.names.len() == MOST_VARIABLES || self.text.len() + line.len() > MOST_BYTES {
            return Err("GitLab takes at most 20 variables and 5 KB");
        }
        self.text += &line;
        self.names.push(name);
        Ok(())
    }
}
