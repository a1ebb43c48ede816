//! Reads what a Rust file names, outside its tests.

use std::collections::BTreeSet;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

pub struct Source {
    /// Its path below `src`, such as `engine/drain/rules.rs`.
    pub file: String,
    /// Each identifier and keyword.
    pub words: BTreeSet<String>,
    /// Each path, with `/` for `::`. A path inside this crate starts with `crate/`.
    pub paths: BTreeSet<String>,
}

impl Source {
    pub fn parse(file: &str, text: &str) -> Self {
        let mut source = Self {
            file: file.to_owned(),
            words: BTreeSet::new(),
            paths: BTreeSet::new(),
        };
        source.read(text.parse().unwrap(), &[]);
        source
    }

    /// The paths inside this crate, such as `model/problem/Problem`.
    pub fn imports(&self) -> impl Iterator<Item = &str> {
        self.paths
            .iter()
            .filter_map(|path| path.strip_prefix("crate/"))
    }

    /// `prefix` is what stands before the braces of a `use` list.
    fn read(&mut self, tokens: TokenStream, prefix: &[String]) {
        let mut path = prefix.to_vec();
        let mut colons = 0;
        let mut is_in_test_item = false;
        for token in tokens {
            if is_in_test_item {
                is_in_test_item = !ends_an_item(&token);
                continue;
            }
            if matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':') {
                colons += 1;
                continue;
            }
            let continues_path = colons == 2;
            colons = 0;
            if !continues_path && path.len() > prefix.len() {
                self.add_path(&path);
                path.truncate(prefix.len());
            }
            match token {
                TokenTree::Ident(word) => {
                    self.words.insert(word.to_string());
                    path.push(word.to_string());
                }
                TokenTree::Group(group) if continues_path => {
                    self.read(group.stream(), &path);
                    path.truncate(prefix.len());
                }
                TokenTree::Group(group) if group.to_string().replace(' ', "") == "[cfg(test)]" => {
                    is_in_test_item = true;
                }
                TokenTree::Group(group) => self.read(group.stream(), &[]),
                TokenTree::Punct(_) | TokenTree::Literal(_) => {}
            }
        }
        if path.len() > prefix.len() {
            self.add_path(&path);
        }
    }

    fn add_path(&mut self, path: &[String]) {
        let mut resolved = Vec::new();
        if path.len() > 1 && ["self", "super"].contains(&path[0].as_str()) {
            let module = self.file.trim_end_matches(".rs").trim_end_matches("/mod");
            resolved.push("crate");
            resolved.extend(module.split('/'));
        }
        for segment in path {
            match segment.as_str() {
                "self" => {}
                "super" => {
                    resolved.pop();
                }
                name => resolved.push(name),
            }
        }
        self.paths.insert(resolved.join("/"));
    }
}

fn ends_an_item(token: &TokenTree) -> bool {
    match token {
        TokenTree::Punct(mark) => mark.as_char() == ';',
        TokenTree::Group(group) => group.delimiter() == Delimiter::Brace,
        TokenTree::Ident(_) | TokenTree::Literal(_) => false,
    }
}
