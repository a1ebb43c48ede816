//! A copy of an example workspace, with infrastructure of its own to build in.

use std::path::Path;

use crate::measure::time;
use crate::rig::{Cloud, Workspace};

/// Karpenter's manifests need its CRDs at plan time. That takes a fourth step, which three
/// Terragrunt units do not have.
const WITHOUT_MANIFESTS: &str = r#"
resource "kubernetes_manifest" "node_class" { count = 0 }
resource "kubernetes_manifest" "node_pool" { count = 0 }
"#;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Local,
    Aws,
}

impl Kind {
    pub fn example(self) -> &'static str {
        match self {
            Self::Local => "examples/local",
            Self::Aws => "examples/eks",
        }
    }

    /// The `-target` flags that cover all that lies in the cluster.
    pub fn in_cluster(self) -> &'static str {
        match self {
            Self::Local => "-target=kubernetes_namespace_v1.demo",
            Self::Aws => "-target=kubernetes_namespace_v1.kafka -target=module.karpenter",
        }
    }
}

pub struct Site {
    pub kind: Kind,
    /// This field precedes `workspace`, so that the servers end before their folder is removed.
    pub cloud: Option<Cloud>,
    pub workspace: Workspace,
}

impl Site {
    /// Sites that exist at the same time need different numbers.
    pub fn new(kind: Kind, number: usize) -> Self {
        let (mut workspace, cloud) = match kind {
            Kind::Local => (Workspace::copy_of(kind.example()), None),
            Kind::Aws => {
                let (workspace, cloud) = Cloud::with_eks_example();
                workspace.write("modules/karpenter/none_override.tf", WITHOUT_MANIFESTS);
                (workspace, Some(cloud))
            }
        };
        workspace.set_env("TF_VAR_first_port", (26443 + 10 * number).to_string());
        workspace.take_no_shortcuts();
        let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("benchmark-cache");
        workspace.set_env("STAGECTL_CACHE_DIR", cache);
        Self {
            kind,
            cloud,
            workspace,
        }
    }

    /// Fills the cache, which all sites share as the runs on one machine do.
    pub fn fill_the_cache(&self) {
        time(&self.workspace, "stagectl plan --no-diff --no-preflight");
    }

    /// Edits the code that gives a Helm release its values.
    pub fn change_greeting(&self, folder: &str) {
        let file = match self.kind {
            Kind::Local => format!("{folder}/main.tf"),
            Kind::Aws => format!("{folder}/charts_override.tf"),
        };
        self.workspace.edit(&file, "Hello", "Hello again");
    }
}
