# A Kubernetes control plane on loopback. It has no nodes, so it stores objects but runs no pod.

variable "ports" {
  type = object({ api = number, etcd = number, etcd_peer = number })
}

variable "authority" {
  type = object({ certificate = string, key = string })
}

variable "folder" {
  description = "Where the servers keep their keys, data and logs."
  type        = string
}

locals {
  endpoint  = "https://127.0.0.1:${var.ports.api}"
  etcd      = "http://127.0.0.1:${var.ports.etcd}"
  etcd_peer = "http://127.0.0.1:${var.ports.etcd_peer}"
}

resource "terraform_data" "etcd" {
  input            = { folder = var.folder }
  triggers_replace = var.ports

  provisioner "local-exec" {
    quiet       = true
    interpreter = ["python3", "${path.module}/server.py", "start", var.folder]
    command = jsonencode([
      "etcd",
      "--data-dir=${var.folder}/etcd.data",
      "--listen-client-urls=${local.etcd}",
      "--advertise-client-urls=${local.etcd}",
      "--listen-peer-urls=${local.etcd_peer}",
    ])
  }

  provisioner "local-exec" {
    quiet       = true
    when        = destroy
    interpreter = ["python3", "${path.module}/server.py", "stop", self.input.folder]
    command     = "etcd"
  }
}

resource "terraform_data" "api_server" {
  input            = { folder = var.folder, endpoint = local.endpoint }
  triggers_replace = terraform_data.etcd.id

  provisioner "local-exec" {
    quiet       = true
    interpreter = ["python3", "${path.module}/server.py", "start", var.folder]
    command = jsonencode([
      "kube-apiserver",
      "--etcd-servers=${local.etcd}",
      "--bind-address=127.0.0.1",
      "--advertise-address=127.0.0.1",
      "--secure-port=${var.ports.api}",
      "--endpoint-reconciler-type=none",
      "--service-cluster-ip-range=10.96.0.0/16",
      "--authorization-mode=RBAC",
      "--client-ca-file=${local_file.authority.filename}",
      "--tls-cert-file=${local_file.server_certificate.filename}",
      "--tls-private-key-file=${local_sensitive_file.server_key.filename}",
      "--service-account-issuer=${local.endpoint}",
      "--service-account-key-file=${local_sensitive_file.server_key.filename}",
      "--service-account-signing-key-file=${local_sensitive_file.server_key.filename}",
    ])
  }

  provisioner "local-exec" {
    quiet       = true
    interpreter = ["python3", "${path.module}/server.py", "wait", var.folder]
    command     = "${local.endpoint}/readyz"
  }

  provisioner "local-exec" {
    quiet       = true
    when        = destroy
    interpreter = ["python3", "${path.module}/server.py", "stop", self.input.folder]
    command     = "kube-apiserver"
  }
}

# Without it, a deleted namespace would never go away.
resource "terraform_data" "controller_manager" {
  input            = { folder = var.folder }
  triggers_replace = terraform_data.api_server.id

  provisioner "local-exec" {
    quiet       = true
    interpreter = ["python3", "${path.module}/server.py", "start", var.folder]
    command = jsonencode([
      "kube-controller-manager",
      "--kubeconfig=${local_sensitive_file.kubeconfig.filename}",
      "--controllers=namespace-controller",
      "--leader-elect=false",
      "--secure-port=0",
    ])
  }

  provisioner "local-exec" {
    quiet       = true
    when        = destroy
    interpreter = ["python3", "${path.module}/server.py", "stop", self.input.folder]
    command     = "kube-controller-manager"
  }
}

output "endpoint" {
  value      = terraform_data.api_server.output.endpoint
  depends_on = [terraform_data.controller_manager]
}

output "admin" {
  value = local.admin
}

output "kubeconfig" {
  value = local_sensitive_file.kubeconfig.filename
}
