# A network, a Kubernetes cluster and its contents in one workspace, with no cloud account.
# etcd, kube-apiserver, kube-controller-manager and python3 must be on PATH.

terraform {
  required_version = ">= 1.9"

  required_providers {
    helm       = { source = "hashicorp/helm", version = "~> 3.1" }
    kubernetes = { source = "hashicorp/kubernetes", version = "~> 3.1" }
    local      = { source = "hashicorp/local", version = "~> 2.5" }
    tls        = { source = "hashicorp/tls", version = "~> 4.1" }
  }
}

variable "greeting" {
  type    = string
  default = "Hello from stagectl"
}

variable "first_port" {
  description = "The first of three free ports on loopback."
  type        = number
  default     = 26443
}

module "network" {
  source     = "./modules/network"
  first_port = var.first_port
}

module "cluster" {
  source    = "./modules/cluster"
  ports     = module.network.ports
  authority = module.network.authority
  folder    = "${path.root}/.run"
}

# Both providers are configured from a cluster that does not exist before the first run.
provider "kubernetes" {
  host                   = module.cluster.endpoint
  cluster_ca_certificate = module.network.authority.certificate
  client_certificate     = module.cluster.admin.certificate
  client_key             = module.cluster.admin.key
}

provider "helm" {
  kubernetes = {
    host                   = module.cluster.endpoint
    cluster_ca_certificate = module.network.authority.certificate
    client_certificate     = module.cluster.admin.certificate
    client_key             = module.cluster.admin.key
  }
}

resource "kubernetes_namespace_v1" "demo" {
  metadata {
    name = "demo"
  }
}

resource "helm_release" "hello" {
  name      = "hello"
  namespace = kubernetes_namespace_v1.demo.metadata[0].name
  chart     = "${path.root}/chart"
  values    = [yamlencode({ greeting = var.greeting })]
}

output "endpoint" {
  value = module.cluster.endpoint
}

output "kubeconfig" {
  value = module.cluster.kubeconfig
}
