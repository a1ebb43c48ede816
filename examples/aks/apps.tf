locals {
  admin = azurerm_kubernetes_cluster.this.kube_config[0]
}

provider "kubernetes" {
  host                   = local.admin.host
  cluster_ca_certificate = base64decode(local.admin.cluster_ca_certificate)
  client_certificate     = base64decode(local.admin.client_certificate)
  client_key             = base64decode(local.admin.client_key)
}

provider "helm" {
  kubernetes = {
    host                   = local.admin.host
    cluster_ca_certificate = base64decode(local.admin.cluster_ca_certificate)
    client_certificate     = base64decode(local.admin.client_certificate)
    client_key             = base64decode(local.admin.client_key)
  }
}

resource "helm_release" "cert_manager" {
  name             = "cert-manager"
  namespace        = "cert-manager"
  create_namespace = true
  repository       = "https://charts.jetstack.io"
  chart            = "cert-manager"
  version          = "v1.18.2"
  values           = [yamlencode({ crds = { enabled = true } })]
}

# Plain Terraform cannot plan this until the release has installed the CRD.
resource "kubernetes_manifest" "issuer" {
  manifest = {
    apiVersion = "cert-manager.io/v1"
    kind       = "ClusterIssuer"
    metadata   = { name = "self-signed" }
    spec       = { selfSigned = {} }
  }

  depends_on = [helm_release.cert_manager]
}
