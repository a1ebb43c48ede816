//! Finds where a provider block's token comes from, and how other code can name the block.

use std::path::Path;

use super::Workspace;
use super::arguments::Arguments;
use crate::model::address::{Blocks, ProviderAddress};

impl Workspace {
    /// The resources that the block's token is read from. There are none for a literal or a
    /// variable. Returns None if the block sets no token.
    pub fn token_inputs(&self, provider: &ProviderAddress) -> Option<Blocks> {
        let names = &self.provider(provider)?.arguments;
        // If a function builds the `kubernetes` object, its members are not among the names.
        let hides_members = names.contains("kubernetes")
            && !names.iter().any(|name| name.starts_with("kubernetes."));
        let name = if names.contains("token") {
            "token"
        } else if names.contains("kubernetes.token") || hides_members {
            "kubernetes.token"
        } else {
            return None;
        };
        let (scope, block) = self.provider_block(provider)?;
        Some(Arguments::of(&self.tree, scope, block).read_by(name))
    }

    /// The folder of the module that holds the block, and the `provider` argument with which a
    /// resource there chooses it. For a block with `for_each`, the address must have a key.
    pub fn provider_reference(&self, provider: &ProviderAddress) -> Option<(&Path, String)> {
        let (scope, block) = self.provider_block(provider)?;
        if self.has_for_each(provider) != provider.key.is_some() {
            return None;
        }
        let mut reference = block.labels.first()?.clone();
        if let Some(alias) = &provider.alias {
            reference += &format!(".{alias}");
        }
        if let Some(key) = &provider.key {
            reference += &key.to_string();
        }
        Some((&self.tree.scopes[scope].folder, reference))
    }
}

#[cfg(test)]
mod tests {
    use crate::project::workspace::from_files;

    #[test]
    fn a_token_is_traced_to_its_resources_in_every_form_of_block() {
        let read = Some("data.a_auth.this");
        for (block, expected) in [
            ("token = data.a_auth.this.token", read),
            ("kubernetes { token = local.token }", read),
            ("kubernetes = { token = local.token }", read),
            ("kubernetes = merge({ token = local.token }, {})", read),
            ("token = \"literal\"\nhost = a_cluster.this.host", Some("")),
            ("kubernetes = { host = a_cluster.this.host }", None),
            ("token = null", None),
        ] {
            let code = format!(
                "data \"a_auth\" \"this\" {{}}\nresource \"a_cluster\" \"this\" {{}}\n\
                 locals {{ token = data.a_auth.this.token }}\nprovider \"helm\" {{\n{block}\n}}\n"
            );
            let workspace = from_files(&[("main.tf", &code)]);
            let mut providers = workspace.providers.keys();
            let helm = providers.find(|found| found.r#type() == "helm").unwrap();
            let inputs = workspace.token_inputs(helm).map(crate::model::some_of);
            assert_eq!(inputs.as_deref(), expected, "{block}");
        }
    }
}
