# One module with three kinds of thing, which take three steps: a role in the cloud, a controller
# in the cluster, and objects whose CRDs that controller's chart installs.

variable "cluster_name" {
  type = string
}

variable "node_role" {
  type = object({ name = string, arn = string })
}

variable "subnet_ids" {
  type = list(string)
}

variable "security_group_id" {
  type = string
}

resource "aws_iam_instance_profile" "node" {
  name = "${var.cluster_name}-karpenter-node"
  role = var.node_role.name
}

resource "aws_iam_role" "controller" {
  name = "${var.cluster_name}-karpenter"
  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Action    = ["sts:AssumeRole", "sts:TagSession"]
      Principal = { Service = "pods.eks.amazonaws.com" }
    }]
  })
}

# Kept short. In production, limit the EC2 actions by tag, as Karpenter's own policy does.
resource "aws_iam_role_policy" "controller" {
  role = aws_iam_role.controller.name
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        Effect = "Allow"
        Action = [
          "ec2:CreateFleet", "ec2:CreateLaunchTemplate", "ec2:CreateTags", "ec2:DeleteLaunchTemplate",
          "ec2:Describe*", "ec2:RunInstances", "ec2:TerminateInstances", "eks:DescribeCluster",
          "iam:GetInstanceProfile", "pricing:GetProducts", "ssm:GetParameter",
        ]
        Resource = "*"
      },
      { Effect = "Allow", Action = "iam:PassRole", Resource = var.node_role.arn },
    ]
  })
}

resource "aws_eks_pod_identity_association" "controller" {
  cluster_name    = var.cluster_name
  namespace       = "kube-system"
  service_account = "karpenter"
  role_arn        = aws_iam_role.controller.arn
}

resource "helm_release" "controller" {
  name       = "karpenter"
  namespace  = aws_eks_pod_identity_association.controller.namespace
  repository = "oci://public.ecr.aws/karpenter"
  chart      = "karpenter"
  version    = "1.6.3"
  values     = [yamlencode({ settings = { clusterName = var.cluster_name } })]
  depends_on = [aws_iam_role_policy.controller]
}

resource "kubernetes_manifest" "node_class" {
  manifest = {
    apiVersion = "karpenter.k8s.aws/v1"
    kind       = "EC2NodeClass"
    metadata   = { name = "default" }
    spec = {
      instanceProfile            = aws_iam_instance_profile.node.name
      amiSelectorTerms           = [{ alias = "al2023@latest" }]
      subnetSelectorTerms        = [for id in var.subnet_ids : { id = id }]
      securityGroupSelectorTerms = [{ id = var.security_group_id }]
    }
  }

  depends_on = [helm_release.controller]
}

resource "kubernetes_manifest" "node_pool" {
  manifest = {
    apiVersion = "karpenter.sh/v1"
    kind       = "NodePool"
    metadata   = { name = "brokers" }
    spec = {
      limits = { cpu = "64" }
      template = {
        spec = {
          nodeClassRef = { group = "karpenter.k8s.aws", kind = "EC2NodeClass", name = "default" }
          requirements = [{ key = "karpenter.k8s.aws/instance-category", operator = "In", values = ["m", "r"] }]
        }
      }
    }
  }

  depends_on = [helm_release.controller]
}
