//! Terraform's addresses, in the configuration (no keys) and in state and plans (with keys).

mod parse;
#[cfg(test)]
mod tests;

use std::fmt::{self, Display, Formatter, Write};

pub use parse::AddressError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Mode {
    Managed,
    Data,
    Ephemeral,
}

/// What `count` or `for_each` adds to an address.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Index(u64),
    Name(String),
}

/// The names of nested module calls. Empty for the root module.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ModulePath(pub Vec<String>);

/// A module path with the key of each call that has one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ModuleInstance(pub Vec<(String, Option<Key>)>);

/// A resource within its module.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ResourceName {
    pub mode: Mode,
    pub r#type: String,
    pub name: String,
}

/// A `resource`, `data` or `ephemeral` block.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ResourceAddress {
    pub module: ModulePath,
    pub resource: ResourceName,
}

/// One object in a state or a plan.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstanceAddress {
    pub module: ModuleInstance,
    pub resource: ResourceName,
    pub key: Option<Key>,
}

/// What `-target` takes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Target {
    Module(ModuleInstance),
    /// Without a key it covers every instance of the resource.
    Resource(InstanceAddress),
}

/// A provider configuration. Each alias counts as a separate configuration.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProviderAddress {
    /// The module that holds the `provider` block. It is the root module if there is no block.
    pub module: ModulePath,
    /// `namespace/type` in lower case. The registry's host is left out, because Terraform and
    /// OpenTofu differ in it.
    pub source: String,
    pub alias: Option<String>,
    /// One instance of a block with OpenTofu's `for_each`. None stands for the whole block.
    pub key: Option<Key>,
}

impl ModulePath {
    pub fn child(&self, name: &str) -> Self {
        Self([self.0.as_slice(), &[name.to_owned()]].concat())
    }

    /// Whether `other` is this module or lies inside it.
    pub fn contains(&self, other: &Self) -> bool {
        other.0.starts_with(&self.0)
    }

    pub fn unkeyed(&self) -> ModuleInstance {
        ModuleInstance(self.0.iter().map(|name| (name.clone(), None)).collect())
    }
}

impl ModuleInstance {
    pub fn path(&self) -> ModulePath {
        ModulePath(self.0.iter().map(|(name, _)| name.clone()).collect())
    }
}

impl ResourceAddress {
    pub fn is_managed(&self) -> bool {
        self.resource.mode == Mode::Managed
    }
}

impl InstanceAddress {
    /// The block that this is an instance of.
    pub fn block(&self) -> ResourceAddress {
        ResourceAddress {
            module: self.module.path(),
            resource: self.resource.clone(),
        }
    }

    pub fn is_managed(&self) -> bool {
        self.resource.mode == Mode::Managed
    }

    pub fn is_release(&self) -> bool {
        self.is_managed() && self.resource.r#type == "helm_release"
    }
}

impl Target {
    /// Whether Terraform would select this instance. Only the last key may be left out.
    pub fn covers(&self, instance: &InstanceAddress) -> bool {
        match self {
            Self::Resource(target) => {
                target.module == instance.module
                    && target.resource == instance.resource
                    && (target.key.is_none() || target.key == instance.key)
            }
            Self::Module(ModuleInstance(calls)) => {
                let Some(((name, key), outer)) = calls.split_last() else {
                    return true;
                };
                let Some((other_name, other_key)) = instance.module.0.get(outer.len()) else {
                    return false;
                };
                let key_matches = key.is_none() || key == other_key;
                instance.module.0.starts_with(outer) && name == other_name && key_matches
            }
        }
    }

    /// Whether this target names the block or a module that contains it. Keys are ignored.
    pub fn touches(&self, block: &ResourceAddress) -> bool {
        match self {
            Self::Module(module) => module.path().contains(&block.module),
            Self::Resource(instance) => instance.block() == *block,
        }
    }
}

impl ProviderAddress {
    /// The last part of the source: `helm` for `hashicorp/helm`.
    pub fn r#type(&self) -> &str {
        self.source.rsplit('/').next().unwrap_or_default()
    }

    /// The block that this is an instance of.
    pub fn block(&self) -> Self {
        Self {
            key: None,
            ..self.clone()
        }
    }
}

impl Display for Key {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let name = match self {
            Self::Index(index) => return write!(f, "[{index}]"),
            Self::Name(name) => name,
        };
        f.write_str("[\"")?;
        let mut characters = name.chars().peekable();
        while let Some(character) = characters.next() {
            match character {
                '\n' => f.write_str("\\n")?,
                '\r' => f.write_str("\\r")?,
                '\t' => f.write_str("\\t")?,
                '"' | '\\' => write!(f, "\\{character}")?,
                // The character is doubled, or HCL would read the start of a template sequence.
                '$' | '%' if characters.peek() == Some(&'{') => {
                    write!(f, "{character}{character}")?;
                }
                _ if character.is_control() => write!(f, "\\u{:04x}", u32::from(character))?,
                _ => f.write_char(character)?,
            }
        }
        f.write_str("\"]")
    }
}

impl Display for ModuleInstance {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (depth, (name, key)) in self.0.iter().enumerate() {
            write!(f, "{}module.{name}", if depth == 0 { "" } else { "." })?;
            if let Some(key) = key {
                key.fmt(f)?;
            }
        }
        Ok(())
    }
}

impl Display for ModulePath {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.pad(&self.unkeyed().to_string())
    }
}

impl Display for ResourceName {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let prefix = match self.mode {
            Mode::Managed => "",
            Mode::Data => "data.",
            Mode::Ephemeral => "ephemeral.",
        };
        write!(f, "{prefix}{}.{}", self.r#type, self.name)
    }
}

fn module_prefix(f: &mut Formatter<'_>, module: &ModuleInstance) -> fmt::Result {
    if module.0.is_empty() {
        Ok(())
    } else {
        write!(f, "{module}.")
    }
}

impl Display for ResourceAddress {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        module_prefix(f, &self.module.unkeyed())?;
        self.resource.fmt(f)
    }
}

impl Display for InstanceAddress {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        module_prefix(f, &self.module)?;
        self.resource.fmt(f)?;
        if let Some(key) = &self.key {
            key.fmt(f)?;
        }
        Ok(())
    }
}

impl Display for Target {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Module(module) => module.fmt(f),
            Self::Resource(instance) => instance.fmt(f),
        }
    }
}

/// As users write it: `helm`, `helm.blue`, `helm.by_cluster["a"]`, `module.eks.kubernetes`.
impl Display for ProviderAddress {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        module_prefix(f, &self.module.unkeyed())?;
        f.write_str(self.r#type())?;
        if let Some(alias) = &self.alias {
            write!(f, ".{alias}")?;
        }
        if let Some(key) = &self.key {
            key.fmt(f)?;
        }
        Ok(())
    }
}

macro_rules! serialize_as_text {
    ($($address:ty),*) => {$(
        impl serde::Serialize for $address {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    )*};
}
serialize_as_text!(ResourceAddress, InstanceAddress, Target, ProviderAddress);

pub type Blocks = std::collections::BTreeSet<ResourceAddress>;
pub type Providers = std::collections::BTreeSet<ProviderAddress>;
