# Kafka on EKS: a VPC, a cluster with a node group and add-ons, Karpenter, and the Strimzi operator.

terraform {
  required_version = ">= 1.9"

  required_providers {
    aws        = { source = "hashicorp/aws", version = "~> 6.0" }
    helm       = { source = "hashicorp/helm", version = "~> 3.1" }
    kubernetes = { source = "hashicorp/kubernetes", version = "~> 3.1" }
  }
}

variable "name" {
  type    = string
  default = "kafka"
}

variable "region" {
  type    = string
  default = "eu-west-1"
}

provider "aws" {
  region = var.region
}

module "network" {
  source = "./modules/network"
  name   = var.name
  zones  = ["${var.region}a", "${var.region}b"]
}

module "cluster" {
  source     = "./modules/cluster"
  name       = var.name
  subnet_ids = module.network.private_subnet_ids
}

# The token is read at plan time and lasts 15 minutes, less than the cluster takes to build.
data "aws_eks_cluster_auth" "this" {
  name = module.cluster.name
}

provider "kubernetes" {
  host                   = module.cluster.endpoint
  cluster_ca_certificate = module.cluster.ca_certificate
  token                  = data.aws_eks_cluster_auth.this.token
}

provider "helm" {
  kubernetes = {
    host                   = module.cluster.endpoint
    cluster_ca_certificate = module.cluster.ca_certificate
    token                  = data.aws_eks_cluster_auth.this.token
  }
}

module "karpenter" {
  source            = "./modules/karpenter"
  cluster_name      = module.cluster.name
  node_role         = module.cluster.node_role
  subnet_ids        = module.network.private_subnet_ids
  security_group_id = module.cluster.security_group_id
}

resource "kubernetes_namespace_v1" "kafka" {
  metadata {
    name = "kafka"
  }
}

resource "helm_release" "strimzi" {
  name       = "strimzi"
  namespace  = kubernetes_namespace_v1.kafka.metadata[0].name
  repository = "https://strimzi.io/charts/"
  chart      = "strimzi-kafka-operator"
  version    = "0.47.0"
}

output "cluster_name" {
  value = module.cluster.name
}
