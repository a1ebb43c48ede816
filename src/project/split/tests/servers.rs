//! Tests of providers that have a server, and of clusters that cannot be recognised by their type.

use super::*;
use crate::project::catalog::Basis;

fn names<'a>(blocks: impl IntoIterator<Item = &'a ResourceAddress>) -> String {
    let names = blocks.into_iter().map(|block| block.resource.name.as_str());
    names.collect::<Vec<_>>().join(" ")
}

/// Lists each server as `provider: hosts`.
fn servers(workspace: &Workspace) -> String {
    let split = split(workspace, &catalog_of(workspace), &[]).unwrap();
    let servers = split.servers.iter().map(|(provider, server)| {
        let inside = if server.in_cluster { " (inside)" } else { "" };
        format!("{provider}{inside}: {}", names(&server.hosts))
    });
    servers.collect::<Vec<_>>().join(", ")
}

fn alone(text: &str) -> Workspace {
    from_files(&[("main.tf", text)])
}

#[test]
fn a_server_is_found_by_its_address_or_by_what_its_resources_follow() {
    let table = [
        (
            r#"resource "aws_db_instance" "db" {}
            resource "random_password" "secret" {}
            provider "postgresql" {
              host     = aws_db_instance.db.address
              password = random_password.secret.result
            }
            resource "postgresql_role" "role" {}"#,
            "postgresql: db",
            "cluster: db secret | [postgresql] role",
        ),
        (
            r#"resource "aws_instance" "vm" {}
            resource "aws_route53_zone" "zone" {}
            resource "aws_route53_record" "dns" {
              zone_id = aws_route53_zone.zone.id
              records = [aws_instance.vm.public_ip]
            }
            resource "time_sleep" "pause" { triggers = { name = aws_route53_record.dns.fqdn } }
            resource "terraform_data" "copy" { input = time_sleep.pause.triggers.name }
            provider "acme" {
              alias      = "ours"
              connection = { api_url = "https://${terraform_data.copy.output}" }
            }
            provider "acme" { api_url = "https://theirs" }
            resource "acme_thing" "ours" { provider = acme.ours }
            resource "acme_thing" "theirs" { depends_on = [aws_instance.vm] }"#,
            "acme.ours: vm",
            "cluster: copy dns pause theirs vm zone | [acme.ours] ours",
        ),
        (
            r#"resource "terraform_data" "start" {
              provisioner "local-exec" { command = "start" }
            }
            resource "time_sleep" "pause" { depends_on = [terraform_data.start] }
            provider "vault" { address = var.address }
            data "vault_policy_document" "offline" {}
            data "vault_generic_secret" "read" { depends_on = [time_sleep.pause] }
            resource "vault_mount" "mount" { depends_on = [time_sleep.pause] }"#,
            "vault: start",
            "cluster: offline pause start | [vault] mount read",
        ),
        (
            r#"resource "terraform_data" "late" { input = "https://vault" }
            provider "vault" { address = terraform_data.late.output }
            resource "vault_mount" "mount" {}"#,
            "vault: ",
            "cluster: late | [vault] mount",
        ),
        (
            r#"resource "aws_instance" "vm" {}
            provider "vault" { address = aws_instance.vm.public_ip }
            resource "vault_mount" "mount" {}
            resource "aws_db_instance" "db" { password = vault_mount.mount.id }
            provider "postgresql" { host = aws_db_instance.db.address }
            resource "postgresql_role" "role" {}"#,
            "postgresql: db, vault: vm",
            "cluster: vm | [vault] db mount | [postgresql] role",
        ),
        // If one block of the provider depends on nothing, the server must exist already.
        (
            r#"data "vault_generic_secret" "login" {}
            resource "aws_instance" "vm" { key = data.vault_generic_secret.login.data }
            resource "vault_mount" "mount" { depends_on = [aws_instance.vm] }"#,
            "",
            "cluster: login mount vm",
        ),
        (
            r#"resource "aws_iam_access_key" "key" {}
            resource "vault_aws_secret_backend" "aws" { key = aws_iam_access_key.key.id }"#,
            "",
            "cluster: aws key",
        ),
        (
            r#"resource "random_password" "secret" {}
            resource "vault_kv_secret" "kept" { data = random_password.secret.result }"#,
            "",
            "cluster: kept secret",
        ),
        (
            r#"resource "aws_db_instance" "db" {}
            provider "postgresql" { host = aws_db_instance.db.address }
            resource "postgresql_role" "off" { count = 0 }"#,
            "",
            "cluster: db off",
        ),
    ];
    for (text, found, steps) in table {
        assert_eq!(servers(&alone(text)), found, "{text}");
        assert_eq!(sketch(&alone(text), &[]), [steps], "{text}");
    }
}

#[test]
fn a_server_in_a_cluster_follows_its_object_and_depends_on_gives_a_cloud_provider_no_server() {
    let table = [
        (
            r#"resource "kubernetes_namespace" "space" {}
            resource "helm_release" "chart" { namespace = kubernetes_namespace.space.id }
            provider "acme" { url = "http://localhost:8080" }
            resource "acme_thing" "thing" { depends_on = [helm_release.chart] }"#,
            "acme (inside): chart",
            "in-cluster: [helm] [kubernetes] chart space | [acme] thing",
        ),
        (
            r#"resource "kubernetes_namespace" "space" {}
            resource "helm_release" "chart" { namespace = kubernetes_namespace.space.id }
            data "kubernetes_service" "service" {
              metadata { namespace = kubernetes_namespace.space.id }
              depends_on = [helm_release.chart]
            }
            provider "grafana" { url = data.kubernetes_service.service.status }
            resource "grafana_folder" "folder" {}"#,
            "grafana (inside): chart space",
            "in-cluster: [helm] [kubernetes] chart service space | [grafana] folder",
        ),
        (
            r#"resource "helm_release" "argo" {}
            resource "argocd_application" "login" { depends_on = [helm_release.argo] }
            resource "keycloak_realm" "realm" { depends_on = [argocd_application.login] }"#,
            "argocd (inside): argo, keycloak (inside): login",
            "in-cluster: [helm] argo | [argocd] login | [keycloak] realm",
        ),
        (
            r#"resource "helm_release" "chart" {}
            provider "rancher2" { api_url = aws_eks_cluster.eks.endpoint }
            resource "rancher2_bootstrap" "admin" { depends_on = [helm_release.chart] }"#,
            "rancher2 (inside): eks chart",
            "in-cluster: [helm] chart | [rancher2] admin",
        ),
        (
            r#"resource "helm_release" "a" {}
            resource "helm_release" "b" {}
            resource "vault_mount" "c" { depends_on = [helm_release.a] }
            resource "vault_mount" "d" { depends_on = [helm_release.b] }"#,
            "vault (inside): ",
            "in-cluster: [helm] a b | [vault] c d",
        ),
        (
            r#"resource "helm_release" "chart" {}
            provider "datadog" { api_url = "https://api.example" }
            resource "datadog_monitor" "cloud" { depends_on = [helm_release.chart] }
            resource "acme_thing" "unaddressed" { depends_on = [helm_release.chart] }
            resource "time_sleep" "pause" { depends_on = [helm_release.chart] }"#,
            "",
            "in-cluster: [helm] chart cloud pause unaddressed",
        ),
    ];
    for (text, found, inside) in table {
        assert_eq!(servers(&on_eks(text)), found, "{text}");
        assert_eq!(sketch(&on_eks(text), &[])[2..], [inside], "{text}");
    }
}

#[test]
fn a_servers_gate_comes_after_all_that_may_open_the_server() {
    let server = r#"resource "aws_instance" "vm" {}
    provider "vault" { address = aws_instance.vm.public_ip }
    "#;
    let declared = [stage("base", &["aws_instance.vm"])];
    for (text, rest) in [
        (
            r#"resource "vault_mount" "mount" {}"#,
            "rest: [vault] mount",
        ),
        (
            r#"resource "aws_security_group_rule" "open" {}
            resource "vault_mount" "mount" {}"#,
            "rest: open | [vault] mount",
        ),
        (
            r#"resource "kubernetes_job" "unseal" {}
            resource "vault_mount" "mount" { depends_on = [kubernetes_job.unseal] }"#,
            "rest: [kubernetes] unseal | [vault] mount",
        ),
    ] {
        let workspace = alone(&[server, text].concat());
        assert_eq!(sketch(&workspace, &declared)[1], rest, "{text}");
    }
    let single = DeclaredStage {
        single_step: true,
        ..stage("all", &[])
    };
    let workspace = alone(&[server, r#"resource "vault_mount" "mount" {}"#].concat());
    assert_eq!(sketch(&workspace, &[single]), ["all: mount vm"]);
}

#[test]
fn what_a_kubernetes_providers_address_comes_from_is_presumed_to_be_its_cluster() {
    // Each row has the code, the presumed clusters, and the clusters of the provider.
    let table = [
        (
            r#"resource "acme_cluster" "acme" {}
            resource "acme_user" "user" {}
            provider "kubernetes" {
              host  = acme_cluster.acme.url
              token = acme_user.user.token
            }"#,
            "acme",
            "acme",
        ),
        (
            r#"resource "hcloud_server" "vm" {}
            resource "random_pet" "name" {}
            resource "cloudflare_record" "dns" { value = hcloud_server.vm.ipv4_address }
            resource "time_sleep" "pause" { triggers = { host = cloudflare_record.dns.hostname } }
            data "external" "fetch" { query = time_sleep.pause.triggers }
            resource "local_file" "file" {
              content  = data.external.fetch.result
              filename = random_pet.name.id
            }
            provider "kubernetes" { config_path = local_file.file.filename }"#,
            "vm",
            "vm",
        ),
        (
            r#"resource "null_resource" "k3d" {
              provisioner "local-exec" { command = "create" }
            }
            resource "time_sleep" "pause" { depends_on = [null_resource.k3d] }
            data "local_file" "file" { depends_on = [time_sleep.pause] }
            provider "kubernetes" { host = yamldecode(data.local_file.file.content).server }"#,
            "k3d",
            "k3d",
        ),
        (
            r#"resource "aws_iam_role" "role" {}
            data "aws_eks_cluster" "theirs" { depends_on = [aws_iam_role.role] }
            provider "kubernetes" { host = data.aws_eks_cluster.theirs.endpoint }"#,
            "",
            "",
        ),
        (
            r#"resource "azurerm_resource_group" "group" {}
            data "azurerm_kubernetes_cluster" "theirs" { group = azurerm_resource_group.group.name }
            provider "kubernetes" { host = data.azurerm_kubernetes_cluster.theirs.fqdn }"#,
            "",
            "",
        ),
        (
            r#"resource "hcloud_network_subnet" "subnet" {}
            resource "terraform_data" "copy" { input = hcloud_network_subnet.subnet.ip_range }
            provider "kubernetes" { host = cidrhost(terraform_data.copy.output, 2) }"#,
            "",
            "",
        ),
        (
            r#"resource "aws_eks_cluster" "eks" {}
            resource "time_sleep" "pause" { triggers = { host = aws_eks_cluster.eks.endpoint } }
            provider "kubernetes" { host = time_sleep.pause.triggers.host }"#,
            "",
            "eks",
        ),
        (
            r#"resource "hcloud_primary_ip" "ip" {}
            resource "talos_machine_bootstrap" "talos" { node = hcloud_primary_ip.ip.ip_address }
            resource "talos_cluster_kubeconfig" "login" {
              depends_on = [talos_machine_bootstrap.talos]
            }
            provider "kubernetes" {
              host       = hcloud_primary_ip.ip.ip_address
              client_key = talos_cluster_kubeconfig.login.kubernetes_client_configuration.client_key
            }"#,
            "",
            "talos",
        ),
    ];
    for (text, presumed, owners) in table {
        let workspace = alone(text);
        let catalog = catalog_of(&workspace);
        let is_presumed = |block: &&ResourceAddress| catalog.basis(block) == Some(Basis::Presumed);
        let found = workspace.resources.keys().filter(is_presumed);
        assert_eq!(names(found), presumed, "{text}");
        let mut providers = workspace.providers.keys();
        let provider = providers.find(|provider| provider.r#type() == "kubernetes");
        let found = provider_clusters(&workspace, &catalog, provider.unwrap());
        assert_eq!(names(&found), owners, "{text}");
    }
}

#[test]
fn machines_stay_out_of_the_network_unless_the_cluster_brings_its_own() {
    let module = r#"resource "aws_subnet" "subnet" {}
    resource "aws_instance" "vm" { subnet_id = aws_subnet.subnet.id }
    resource "null_resource" "k3s" { triggers = { ip = aws_instance.vm.public_ip } }"#;
    for (more, expected) in [
        ("", ["network: subnet", "cluster: k3s vm"]),
        (
            r#"resource "aws_eks_cluster" "eks" {}"#,
            ["network: k3s subnet vm", "cluster: eks"],
        ),
    ] {
        let root = format!("module \"all\" {{ source = \"./all\" }}\n{more}");
        let workspace = from_files(&[("main.tf", &root), ("all/main.tf", module)]);
        assert_eq!(sketch(&workspace, &[]), expected);
    }
}

#[test]
fn an_azapi_resource_counts_as_its_type() {
    let workspace = alone(
        r#"locals { aks = "Microsoft.ContainerService/ManagedClusters@${var.version}" }
        resource "azapi_resource" "net" { type = "Microsoft.Network/virtualNetworks@2024-01-01" }
        resource "azapi_resource" "aks" { type = local.aks }
        resource "azapi_resource" "pool" {
          type       = "Microsoft.ContainerService/managedClusters/agentPools@2024-01-01"
          depends_on = [kubernetes_secret.first]
        }
        resource "kubernetes_secret" "first" {}
        resource "helm_release" "app" { depends_on = [azapi_resource.pool] }"#,
    );
    let expected = [
        "network: net",
        "cluster: aks",
        "in-cluster: [kubernetes] first pool | [helm] app",
    ];
    assert_eq!(sketch(&workspace, &[]), expected);
    let catalog = catalog_of(&workspace);
    let blocks = workspace.resources.keys();
    assert_eq!(
        names(blocks.filter(|block| catalog.is_cluster(block))),
        "aks"
    );
}
