# The API server's certificate, the administrator's, and the files that the servers read them from.

resource "tls_private_key" "this" {
  for_each    = toset(["server", "admin"])
  algorithm   = "ECDSA"
  ecdsa_curve = "P256"
}

resource "tls_cert_request" "this" {
  for_each        = tls_private_key.this
  private_key_pem = each.value.private_key_pem
  ip_addresses    = ["127.0.0.1"]

  subject {
    common_name  = each.key
    organization = each.key == "admin" ? "system:masters" : null
  }
}

resource "tls_locally_signed_cert" "this" {
  for_each              = tls_cert_request.this
  cert_request_pem      = each.value.cert_request_pem
  ca_cert_pem           = var.authority.certificate
  ca_private_key_pem    = var.authority.key
  allowed_uses          = ["digital_signature", each.key == "admin" ? "client_auth" : "server_auth"]
  validity_period_hours = 24 * 365
}

locals {
  admin = {
    certificate = tls_locally_signed_cert.this["admin"].cert_pem
    key         = tls_private_key.this["admin"].private_key_pem
  }
}

resource "local_file" "authority" {
  filename = "${var.folder}/authority.crt"
  content  = var.authority.certificate
}

resource "local_file" "server_certificate" {
  filename = "${var.folder}/server.crt"
  content  = tls_locally_signed_cert.this["server"].cert_pem
}

resource "local_sensitive_file" "server_key" {
  filename        = "${var.folder}/server.key"
  file_permission = "0600"
  content         = tls_private_key.this["server"].private_key_pem
}

resource "local_sensitive_file" "kubeconfig" {
  filename        = "${var.folder}/kubeconfig"
  file_permission = "0600"
  content = yamlencode({
    apiVersion      = "v1"
    kind            = "Config"
    current-context = "local"
    contexts        = [{ name = "local", context = { cluster = "local", user = "admin" } }]
    clusters = [{
      name = "local"
      cluster = {
        server                     = local.endpoint
        certificate-authority-data = base64encode(var.authority.certificate)
      }
    }]
    users = [{
      name = "admin"
      user = {
        client-certificate-data = base64encode(local.admin.certificate)
        client-key-data         = base64encode(local.admin.key)
      }
    }]
  })
}
