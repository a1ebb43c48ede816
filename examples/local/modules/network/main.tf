# The groundwork that a VPC is in a cloud: addresses, and an authority that all servers trust.

variable "first_port" {
  description = "The first of three free ports on loopback."
  type        = number
}

resource "terraform_data" "ports" {
  input = {
    api       = var.first_port
    etcd      = var.first_port + 1
    etcd_peer = var.first_port + 2
  }
}

resource "tls_private_key" "authority" {
  algorithm   = "ECDSA"
  ecdsa_curve = "P256"
}

resource "tls_self_signed_cert" "authority" {
  private_key_pem       = tls_private_key.authority.private_key_pem
  is_ca_certificate     = true
  allowed_uses          = ["cert_signing"]
  validity_period_hours = 24 * 365

  subject {
    common_name = "local example authority"
  }
}

output "ports" {
  value = terraform_data.ports.output
}

output "authority" {
  value = {
    certificate = tls_self_signed_cert.authority.cert_pem
    key         = tls_private_key.authority.private_key_pem
  }
}
