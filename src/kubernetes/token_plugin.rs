//! Finds out whether a provider would use an exec plugin in place of its token.

use super::Connector;
use super::access::Access;
use crate::ports::cluster::ProviderArguments;

impl Connector {
    /// Whether the provider reaches the same server as the same user with `after` as with `before`,
    /// and runs the plugin. It does not if a kubeconfig or a variable such as `KUBE_TOKEN` gives it
    /// other credentials, since client-go prefers those to a plugin.
    pub fn only_trades_token_for_plugin(
        &self,
        r#type: &str,
        before: &ProviderArguments,
        after: &ProviderArguments,
    ) -> bool {
        let resolve = |arguments| Access::of_provider(r#type, arguments, self);
        let (Ok(before), Ok(after)) = (resolve(before), resolve(after)) else {
            return false;
        };
        let route = |access: &Access| {
            let endpoint = &access.endpoint;
            let proxy = endpoint.proxy.as_ref().map(|proxy| proxy.without_user());
            (
                endpoint.url.clone(),
                endpoint.ca_certificate.clone(),
                endpoint.insecure,
                endpoint.server_name.clone(),
                proxy,
            )
        };
        let had_only_token = before.user.certificate.is_none() && before.user.username.is_none();
        let is_same_user = before.user.acts_as == after.user.acts_as;
        had_only_token
            && is_same_user
            && route(&before) == route(&after)
            && after.user.exec.is_some()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_plugin_is_not_offered_where_other_credentials_would_take_the_tokens_place() {
        let folder = tempfile::tempdir().unwrap();
        for (name, user) in [
            ("with-token", json!({"token": "of another cluster"})),
            (
                "with-exec",
                json!({"exec": {"apiVersion": "v", "command": "aws"}}),
            ),
        ] {
            let kubeconfig = json!({
                "current-context": "a",
                "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
                "clusters": [{"name": "a", "cluster": {"server": "https://other.test"}}],
                "users": [{"name": "a", "user": user}],
            });
            std::fs::write(folder.path().join(name), kubeconfig.to_string()).unwrap();
        }
        let arguments = |name: &str, value| {
            let mut arguments = ProviderArguments::default();
            arguments
                .values
                .insert("host".into(), "https://a.test".into());
            arguments.values.insert(name.into(), value);
            arguments
        };
        let before = arguments("token", json!("own"));
        let after = arguments("exec", json!([{"command": "stagectl"}]));
        for (variable, value, is_offered) in [
            ("KUBE_OTHER", "", true),
            ("KUBE_CONFIG_PATH", "with-exec", true),
            ("KUBE_CONFIG_PATH", "with-token", false),
            ("KUBE_TOKEN", "of another cluster", false),
        ] {
            let environment = [(variable.to_owned(), value.to_owned())].into();
            let connector = Connector::new(environment, folder.path().into(), Default::default());
            let found = connector.only_trades_token_for_plugin("kubernetes", &before, &after);
            assert_eq!(found, is_offered, "{variable}={value}");
        }
    }
}
