//! Finds a `fileset()` that would list the override file. Its result would differ between a plan,
//! which has that file, and the apply.

use std::path::{Component, Path, PathBuf};

use regex::Regex;

use super::Workspace;
use super::arguments::definition;
use super::folder::OVERRIDE_FILE;
use super::fresh_values::arguments_of;
use super::syntax::{Expression, MAX_NESTING, Step};
use super::tree::{ROOT, ScopeId};
use crate::model::address::ModulePath;
use crate::model::problem::Location;

impl Workspace {
    /// The first call whose folder and pattern are spelled out, and match that file in this module.
    pub fn fileset_over(&self, module: &ModulePath) -> Option<Location> {
        let scopes = &self.tree.scopes;
        let file = scopes[self.tree.descend(ROOT, module)?]
            .real_folder
            .join(OVERRIDE_FILE);
        self.find_fileset(&file, Some(true))
    }

    /// Whether only a plan can tell what some `fileset()` lists.
    pub fn has_computed_fileset(&self) -> bool {
        self.find_fileset(Path::new(OVERRIDE_FILE), None).is_some()
    }

    /// The first call for which `lists` gives this answer.
    fn find_fileset(&self, file: &Path, answer: Option<bool>) -> Option<Location> {
        for (scope, owner) in self.tree.scopes.iter().enumerate() {
            for argument in arguments_of(&owner.module) {
                for call in argument.calls() {
                    if let Expression::Call {
                        function,
                        arguments,
                        ..
                    } = call.expression
                        && function == "fileset"
                        && self.lists(scope, arguments, file) == answer
                    {
                        return Some(argument.place.location());
                    }
                }
            }
        }
        None
    }

    /// Returns None if the folder or the pattern is not spelled out.
    fn lists(&self, scope: ScopeId, arguments: &[Expression], file: &Path) -> Option<bool> {
        let [folder, pattern] = arguments else {
            return None;
        };
        let root = &self.tree.scopes[ROOT].real_folder;
        let folder = root.join(self.path_text(scope, folder, 0)?);
        let pattern = self.path_text(scope, pattern, 0)?;
        let whole = without_dots(&folder.join(pattern.trim_start_matches('/')));
        let matcher = Regex::new(&glob_as_regex(whole.to_str()?)).ok()?;
        Some(matcher.is_match(file.to_str()?))
    }

    fn path_text(&self, scope: ScopeId, value: &Expression, depth: usize) -> Option<String> {
        if depth == MAX_NESTING {
            return None;
        }
        match value {
            Expression::String(text) => Some(text.clone()),
            Expression::Template(parts) => parts
                .iter()
                .map(|part| self.path_text(scope, part, depth + 1))
                .collect(),
            Expression::Name(root, steps) if root == "path" => {
                let is_own = steps.first().and_then(Step::key) == Some("module");
                let scope = &self.tree.scopes[if is_own { scope } else { ROOT }];
                scope.real_folder.to_str().map(str::to_owned)
            }
            Expression::Call {
                function,
                arguments,
                ..
            } if function == "abspath" => self.path_text(scope, arguments.first()?, depth + 1),
            _ => {
                let (scope, value) = definition(&self.tree, scope, value)?;
                self.path_text(scope, value, depth + 1)
            }
        }
    }
}

fn without_dots(path: &Path) -> PathBuf {
    let mut clean = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            clean.pop();
        } else {
            clean.push(component);
        }
    }
    clean
}

fn glob_as_regex(glob: &str) -> String {
    let mut expression = regex::escape(glob);
    if glob.contains('{') {
        expression = expression.replace(',', "|");
    }
    for (escaped, meaning) in [
        (r"\*\*/", "(.*/)?"),
        (r"\*\*", ".*"),
        (r"\*", "[^/]*"),
        (r"\?", "[^/]"),
        (r"\{", "("),
        (r"\}", ")"),
        (r"\[\^", "[^"),
        (r"\[!", "[^"),
        (r"\[", "["),
        (r"\]", "]"),
        (r"\-", "-"),
    ] {
        expression = expression.replace(escaped, meaning);
    }
    format!("^{expression}$")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::project::workspace::from_files;

    #[test]
    fn only_a_pattern_that_matches_the_override_file_is_found() {
        for (arguments, is_found) in [
            (r#"path.module, "*.tf""#, true),
            (r#"".", "**""#, true),
            (r#""${path.root}/app/..", "**/*.{tf,py}""#, true),
            (r#"local.here, "[a-z]*""#, true),
            (r#"path.module, "*.yaml""#, false),
            (r#"path.module, "app/**""#, false),
            (r#""${path.module}/app", "**""#, false),
            (r#""${path.module}/app", "/**""#, false),
        ] {
            let code = format!("locals {{\nhere = path.module\nall = fileset({arguments})\n}}");
            let workspace = from_files(&[("main.tf", &code)]);
            let found = workspace.fileset_over(&ModulePath::default());
            assert_eq!(found.is_some(), is_found, "{arguments}");
        }
    }
}
