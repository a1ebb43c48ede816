# Its token is read at plan time and lasts an hour at most.
data "google_client_config" "this" {}

locals {
  host           = "https://${google_container_cluster.this.endpoint}"
  ca_certificate = base64decode(google_container_cluster.this.master_auth[0].cluster_ca_certificate)
}

provider "kubernetes" {
  host                   = local.host
  cluster_ca_certificate = local.ca_certificate
  token                  = data.google_client_config.this.access_token
}

provider "helm" {
  kubernetes = {
    host                   = local.host
    cluster_ca_certificate = local.ca_certificate
    token                  = data.google_client_config.this.access_token
  }
}

resource "kubernetes_namespace_v1" "ray" {
  metadata {
    name = "ray"
  }
}

resource "kubernetes_resource_quota_v1" "gpus" {
  metadata {
    name      = "gpus"
    namespace = kubernetes_namespace_v1.ray.metadata[0].name
  }

  spec {
    hard = { "requests.nvidia.com/gpu" = "2" }
  }
}

resource "helm_release" "kuberay" {
  name       = "kuberay-operator"
  namespace  = kubernetes_namespace_v1.ray.metadata[0].name
  repository = "https://ray-project.github.io/kuberay-helm/"
  chart      = "kuberay-operator"
  version    = "1.4.2"
}
