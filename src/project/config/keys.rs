//! Checks the file's keys and tables against the schema, which allows better advice than serde's.

use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::error::choices;
use super::{ConfigError, Source, file};
use crate::model::spelling::closest;

pub fn check(source: &Source, document: &DeTable<'_>) -> Result<(), ConfigError> {
    let schema = file::schema();
    let checker = Checker {
        source,
        known: all(&schema, ""),
    };
    checker.table(document, &schema, "")
}

/// A key, with the dotted name of its table. At the top level, `table` is empty.
pub struct Key {
    pub table: String,
    pub name: String,
}

/// Every key that `schema` allows, in the table `table` and below.
pub fn all(schema: &Value, table: &str) -> Vec<Key> {
    let mut keys = Vec::new();
    for (name, inner) in schema["properties"].as_object().into_iter().flatten() {
        keys.push(Key {
            table: table.to_owned(),
            name: name.clone(),
        });
        let path = dotted(table, name);
        keys.extend(all(inner, &path));
        keys.extend(all(&inner["items"], &path));
        keys.extend(all(&inner["additionalProperties"], &dotted(&path, "NAME")));
    }
    keys
}

/// The line that opens a table.
pub fn header(table: &str) -> String {
    match table {
        "" => "the top level".to_owned(),
        "stage" | "stage.wait" | "tunnel" => format!("[[{table}]]"),
        _ => format!("[{table}]"),
    }
}

fn dotted(table: &str, name: &str) -> String {
    format!("{table}.{name}").trim_start_matches('.').to_owned()
}

struct Checker<'a> {
    source: &'a Source,
    known: Vec<Key>,
}

impl Checker<'_> {
    fn table(&self, table: &DeTable<'_>, schema: &Value, path: &str) -> Result<(), ConfigError> {
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);
        for (key, value) in entries {
            let name: &str = key.get_ref();
            match (&schema["properties"][name], &schema["additionalProperties"]) {
                (Value::Null, Value::Bool(false)) => {
                    let message = format!("unknown key `{name}` in {}", header(path));
                    let hint = self.advice(name, path);
                    return Err(self.source.error(key.span(), message).hint(hint));
                }
                (Value::Null, any) => self.value(value, any, &dotted(path, "NAME"))?,
                (known, _) => self.value(value, known, &dotted(path, name))?,
            }
        }
        Ok(())
    }

    fn value(
        &self,
        value: &Spanned<DeValue<'_>>,
        schema: &Value,
        path: &str,
    ) -> Result<(), ConfigError> {
        let one_table = schema["type"] == "object";
        let many_tables = schema["items"]["type"] == "object";
        let expected = match value.get_ref() {
            DeValue::Table(table) if one_table => return self.table(table, schema, path),
            DeValue::Array(items) if many_tables => {
                let check = |item| self.value(item, &schema["items"], path);
                return items.iter().try_for_each(check);
            }
            _ if one_table => "a table",
            _ if many_tables => "a list of tables",
            _ => return Ok(()),
        };
        let error = self
            .source
            .error(value.span(), format!("`{path}` must be {expected}"));
        Err(error.hint(format!("open it with a line {}", header(path))))
    }

    fn advice(&self, name: &str, table: &str) -> String {
        let here = self.known.iter().filter(|key| key.table == table);
        let here = here.map(|key| key.name.as_str());
        let elsewhere = self.known.iter().filter(|key| key.name == name);
        let homes: Vec<_> = elsewhere.map(|key| header(&key.table)).collect();
        if homes.is_empty() || closest(name, here.clone()).is_some() {
            choices(name, here)
        } else {
            format!("`{name}` belongs in {}", homes.join(" or "))
        }
    }
}
