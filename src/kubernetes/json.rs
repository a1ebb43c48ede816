//! Reads Kubernetes objects as plain JSON, in which an absent field means its zero value.

use serde_json::Value;

const LONGEST_MESSAGE: usize = 300;

/// Fields are named by JSON pointer, such as `/status/phase`.
pub trait Fields {
    fn text(&self, pointer: &str) -> &str;
    fn number(&self, pointer: &str) -> Option<i64>;
    fn items(&self, pointer: &str) -> &[Value];
    fn texts(&self, pointer: &str) -> Vec<String>;
    fn label(&self, name: &str) -> &str;
    fn condition(&self, r#type: &str) -> Option<&Value>;
    fn is_terminating(&self) -> bool;
}

impl Fields for Value {
    fn text(&self, pointer: &str) -> &str {
        self.pointer(pointer).and_then(Value::as_str).unwrap_or("")
    }

    fn number(&self, pointer: &str) -> Option<i64> {
        self.pointer(pointer)?.as_i64()
    }

    fn items(&self, pointer: &str) -> &[Value] {
        let items = self.pointer(pointer).and_then(Value::as_array);
        items.map_or(&[], Vec::as_slice)
    }

    fn texts(&self, pointer: &str) -> Vec<String> {
        let texts = self.items(pointer).iter().filter_map(Value::as_str);
        texts.map(str::to_owned).collect()
    }

    fn label(&self, name: &str) -> &str {
        self["metadata"]["labels"][name].as_str().unwrap_or("")
    }

    /// Ignores case, as `kubectl wait` does.
    fn condition(&self, r#type: &str) -> Option<&Value> {
        let mut conditions = self.items("/status/conditions").iter();
        conditions.find(|condition| condition.text("/type").eq_ignore_ascii_case(r#type))
    }

    fn is_terminating(&self) -> bool {
        !self.text("/metadata/deletionTimestamp").is_empty()
    }
}

/// The `reason` and `message` of a condition, an event or a container's state.
pub fn explanation(value: &Value) -> String {
    let parts = [value.text("/reason"), value.text("/message")];
    let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    one_line(&parts.join(": "))
}

/// Turns another program's message into a single line of limited length.
pub fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let line = words.join(" ");
    match line.char_indices().nth(LONGEST_MESSAGE) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}
