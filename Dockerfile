# An image for CI jobs, with stagectl and Terraform. Add the programs that your providers and hooks
# start in an image that builds on this one.
#
# For OpenTofu, set TERRAFORM_IMAGE to its `minimal` image, since the others refuse to be built on,
# and TERRAFORM_PATH to /usr/local/bin/tofu.
ARG TERRAFORM_IMAGE=hashicorp/terraform:1.15.5

FROM ${TERRAFORM_IMAGE} AS terraform

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /installed

FROM debian:bookworm-slim
# Terraform fetches modules with git.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git openssh-client \
    && rm -rf /var/lib/apt/lists/*
ARG TERRAFORM_PATH=/bin/terraform
COPY --from=terraform ${TERRAFORM_PATH} /usr/local/bin/
COPY --from=build /installed/bin/stagectl /usr/local/bin/
# No ENTRYPOINT, because GitLab's runner starts a shell in the image.
CMD ["stagectl", "--help"]
