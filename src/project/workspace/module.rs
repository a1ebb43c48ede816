//! The declarations of one module folder, with override files merged in.

use std::collections::btree_map::{BTreeMap, Entry};

use super::syntax::{Attribute, Block, Body, Expression, Place};
use super::{Backend, WorkspaceError};
use crate::model::address::{Mode, ResourceName};

/// A provider's local name and its alias.
pub type ProviderName = (String, Option<String>);

#[derive(Debug, Default)]
pub struct Module {
    pub resources: BTreeMap<ResourceName, Block>,
    pub calls: BTreeMap<String, Block>,
    pub variables: BTreeMap<String, Block>,
    pub outputs: BTreeMap<String, Block>,
    pub locals: BTreeMap<String, Attribute>,
    pub providers: BTreeMap<ProviderName, Block>,
    pub actions: BTreeMap<(String, String), Block>,
    /// The `check` blocks. Their data sources have been moved to `resources`.
    pub checks: Vec<Block>,
    pub imports: Vec<Block>,
    pub moved: Vec<Block>,
    pub removed: Vec<Block>,
    /// The `terraform` blocks.
    pub settings: Vec<Body>,
    pub backend: Option<Backend>,
    pub file_count: usize,
    pub digest: Vec<u8>,
    /// The source of each provider in `required_providers`, by its local name.
    sources: BTreeMap<String, String>,
}

impl Module {
    /// Adds a file's blocks. Override files must be added last. A block of an unknown kind is
    /// ignored, since Terraform will report it if it is wrong.
    pub fn add_file(&mut self, file: Body, is_override: bool) -> Result<(), WorkspaceError> {
        self.file_count += 1;
        if let Some(Attribute { name, place, .. }) = file.attributes.first() {
            return Err(place.invalid(
                format!("the argument `{name}` is outside any block"),
                "move it into a block; values of variables belong in a .tfvars file",
            ));
        }
        for block in file.blocks {
            self.add(block, is_override)?;
        }
        Ok(())
    }

    fn add(&mut self, mut block: Block, is_override: bool) -> Result<(), WorkspaceError> {
        match block.kind.as_str() {
            kind @ ("resource" | "data" | "ephemeral") => {
                let mode = match kind {
                    "resource" => Mode::Managed,
                    "data" => Mode::Data,
                    _ => Mode::Ephemeral,
                };
                let [r#type, name] = labels(&block)?;
                let name = ResourceName { mode, r#type, name };
                declare(&mut self.resources, name, block, is_override)?;
            }
            kind @ ("module" | "variable" | "output") => {
                let declared = match kind {
                    "module" => &mut self.calls,
                    "variable" => &mut self.variables,
                    _ => &mut self.outputs,
                };
                let [name] = labels(&block)?;
                declare(declared, name, block, is_override)?;
            }
            "provider" => {
                let [name] = labels(&block)?;
                let alias = block.body.get("alias").and_then(Expression::text);
                let name = (name, alias.map(str::to_owned));
                declare(&mut self.providers, name, block, is_override)?;
            }
            "action" => {
                let name = labels(&block)?.into();
                declare(&mut self.actions, name, block, is_override)?;
            }
            "locals" => {
                for local in block.body.attributes {
                    if !is_override && let Some(first) = self.locals.get(&local.name) {
                        let name = format!("local.{}", local.name);
                        return Err(repeated(&name, &local.place, &first.place));
                    }
                    self.locals.insert(local.name.clone(), local);
                }
            }
            "check" => {
                for data in block
                    .body
                    .blocks
                    .extract_if(.., |nested| nested.kind == "data")
                {
                    self.add(data, is_override)?;
                }
                self.checks.push(block);
            }
            "import" => self.imports.push(block),
            "moved" => self.moved.push(block),
            "removed" => self.removed.push(block),
            "terraform" => self.add_settings(block.body)?,
            _ => {}
        }
        Ok(())
    }

    fn add_settings(&mut self, settings: Body) -> Result<(), WorkspaceError> {
        for block in &settings.blocks {
            match block.kind.as_str() {
                "backend" => {
                    let [kind] = labels(block)?;
                    self.backend = Some(backend(kind, block));
                }
                "cloud" => self.backend = Some(backend("cloud".into(), block)),
                "required_providers" => {
                    for Attribute { name, value, .. } in &block.body.attributes {
                        match required_source(value) {
                            Some(source) => self.sources.insert(name.clone(), source),
                            None => self.sources.remove(name),
                        };
                    }
                }
                _ => {}
            }
        }
        self.settings.push(settings);
        Ok(())
    }

    /// The `namespace/type` that a provider's local name stands for in this module.
    pub fn provider_source(&self, name: &str) -> String {
        match self.sources.get(name) {
            Some(source) => source.clone(),
            None if name == "terraform" => "builtin/terraform".into(),
            None => format!("hashicorp/{}", name.to_lowercase()),
        }
    }

    /// The number of graph nodes that each call of this module adds, roughly.
    pub fn size(&self) -> usize {
        self.resources.len() + self.variables.len() + self.outputs.len() + self.locals.len()
    }
}

fn required_source(requirement: &Expression) -> Option<String> {
    let Expression::Object(members) = requirement else {
        return None;
    };
    let (_, source) = members
        .iter()
        .find(|(key, _)| key.text() == Some("source"))?;
    let source = source.text()?.to_lowercase();
    let mut parts = source.rsplit('/');
    let r#type = parts.next()?;
    Some(format!("{}/{type}", parts.next().unwrap_or("hashicorp")))
}

fn backend(kind: String, block: &Block) -> Backend {
    let attributes = block.body.attributes.iter();
    let attributes = attributes
        .filter(|attribute| attribute.value != Expression::Null)
        .map(|Attribute { name, value, .. }| (name.clone(), value.text().map(str::to_owned)));
    let blocks = block
        .body
        .blocks
        .iter()
        .map(|nested| (nested.kind.clone(), None));
    Backend {
        kind,
        arguments: attributes.chain(blocks).collect(),
    }
}

fn labels<const COUNT: usize>(block: &Block) -> Result<[String; COUNT], WorkspaceError> {
    block.labels.clone().try_into().map_err(|_| {
        let wanted = if COUNT == 1 {
            "a name"
        } else {
            "a type and a name"
        };
        block.place.invalid(
            format!("a `{}` block takes {wanted}", block.kind),
            "correct the labels before its opening brace",
        )
    })
}

fn repeated(name: &str, second: &Place, first: &Place) -> WorkspaceError {
    second.invalid(
        format!("{name} is already declared at {}", first.location()),
        "rename or remove one of the two",
    )
}

fn declare<Name: Ord>(
    declared: &mut BTreeMap<Name, Block>,
    name: Name,
    block: Block,
    is_override: bool,
) -> Result<(), WorkspaceError> {
    match declared.entry(name) {
        Entry::Vacant(entry) => {
            entry.insert(block);
        }
        Entry::Occupied(mut entry) if is_override => merge(&mut entry.get_mut().body, block.body),
        Entry::Occupied(entry) => {
            let name = format!("{} `{}`", block.kind, block.labels.join("."));
            return Err(repeated(&name, &block.place, &entry.get().place));
        }
    }
    Ok(())
}

/// Merges a block of an override file into its base. An argument replaces the one of the same name,
/// and a nested block replaces all blocks of its kind. Only `lifecycle` is merged.
fn merge(base: &mut Body, mut over: Body) {
    if let Some(lifecycle) = base
        .blocks
        .iter_mut()
        .find(|nested| nested.kind == "lifecycle")
    {
        for block in over
            .blocks
            .extract_if(.., |nested| nested.kind == "lifecycle")
        {
            merge(&mut lifecycle.body, block.body);
        }
    }
    // A JSON file's nested blocks were read as arguments, so either can replace the other.
    let kept = |name: &str| {
        over.get(name).is_none()
            && over
                .blocks
                .iter()
                .all(|nested| nested.effective_kind() != name)
    };
    base.attributes.retain(|attribute| kept(&attribute.name));
    base.blocks.retain(|block| kept(block.effective_kind()));
    base.attributes.extend(over.attributes);
    base.blocks.extend(over.blocks);
}
