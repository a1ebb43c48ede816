//! Talks to a Kubernetes API with a provider's credentials. Never calls Terraform.
