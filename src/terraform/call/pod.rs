//! Keeps providers away from the cluster that a CI job itself runs in.

use crate::model::Environment;
use crate::project::catalog::Catalog;
use crate::project::workspace::Workspace;

/// In a pod, a provider whose arguments are still unknown falls back to the pod's own cluster. This
/// removes the variables that lead there, unless a provider or the backend may be meant to use that
/// cluster.
pub fn hide_cluster(environment: &mut Environment, workspace: &Workspace, catalog: &Catalog) {
    let names_cluster = |argument: &String| {
        let name = argument.rsplit('.').next().unwrap_or_default();
        matches!(
            name,
            "host" | "config_path" | "config_paths" | "kubeconfig_path" | "kubeconfig_raw"
        )
    };
    let all_providers_name_a_cluster = workspace
        .resources
        .iter()
        .filter(|(address, resource)| catalog.is_in_cluster(&address.resource, &resource.provider))
        .filter_map(|(_, resource)| workspace.providers.get(&resource.provider))
        .all(|provider| provider.arguments.iter().any(names_cluster));
    let backend = workspace.backend.as_ref();
    let stores_state_in_cluster = backend.is_some_and(|backend| backend.kind == "kubernetes");
    if all_providers_name_a_cluster && !stores_state_in_cluster {
        environment.remove("KUBERNETES_SERVICE_HOST");
        environment.remove("KUBERNETES_SERVICE_PORT");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::project::workspace::from_files;

    #[test]
    fn in_cluster_variables_stay_only_for_a_provider_that_names_no_cluster() {
        for (arguments, stays) in [("host = \"h\"", false), ("", true)] {
            let text = format!(
                "provider \"kubernetes\" {{\n{arguments}\n}}\n\
                 resource \"kubernetes_secret\" \"a\" {{}}"
            );
            let workspace = from_files(&[("main.tf", &text)]);
            let mut environment =
                Environment::from([("KUBERNETES_SERVICE_HOST".into(), "pod".into())]);
            hide_cluster(
                &mut environment,
                &workspace,
                &Catalog::new(&Default::default()),
            );
            assert_eq!(!environment.is_empty(), stays);
        }
    }
}
