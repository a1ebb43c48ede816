//! Hands the outputs of `up` to the later steps of a GitHub job.

use std::collections::BTreeMap;
use std::fs::OpenOptions;
use std::io::Write;
use std::path::Path;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::text::Cleaner;
use crate::model::hex;

/// Appends the outputs, since other commands of the step write to the same file. Returns warnings
/// for the log.
pub fn append(file: &Path, outputs: &BTreeMap<String, Value>, cleaner: &Cleaner) -> Vec<String> {
    let mut entries = String::new();
    let mut warnings = Vec::new();
    for (name, value) in outputs.iter().filter(|(_, value)| !value.is_null()) {
        if cleaner.output(value) != *value {
            warnings.push(format!(
                "output `{name}` is not a step output: it holds a sensitive value or a control \
                 character; `stagectl output` prints it"
            ));
            continue;
        }
        let text = value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned);
        // The delimiter is the value's digest. No value can contain its own digest, so none can end
        // its entry early and set another output.
        let end = hex(&Sha256::digest(&text));
        entries += &format!("{name}<<{end}\n{text}\n{end}\n");
    }
    let opened = OpenOptions::new().append(true).create(true).open(file);
    if let Err(error) = opened.and_then(|mut file| file.write_all(entries.as_bytes())) {
        warnings.push(format!("cannot write the step's outputs: {error}"));
    }
    warnings
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::secrets::Secrets;

    #[test]
    fn a_step_output_is_written_unchanged_or_left_out() {
        let secrets = Secrets::default();
        secrets.add("correct-horse");
        let cleaner = Cleaner::new(secrets, &BTreeMap::new());
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "earlier=1\n").unwrap();
        let outputs = json!({"a": "x\nEOF\nb=2", "b": [1], "c": null, "d": "is correct-horse"});
        let outputs = serde_json::from_value(outputs).unwrap();

        let warnings = append(file.path(), &outputs, &cleaner);
        assert!(matches!(&warnings[..], [only] if only.contains("`d`")));
        let text = std::fs::read_to_string(&file).unwrap();
        let text = regex::Regex::new("[0-9a-f]{64}")
            .unwrap()
            .replace_all(&text, "END");
        assert_eq!(
            text,
            "earlier=1\na<<END\nx\nEOF\nb=2\nEND\nb<<END\n[1]\nEND\n"
        );
    }
}
