#!/bin/sh
# What people keep by hand: one run for each argument, which holds its targets, if any.
# usage: targeted.sh apply|destroy '-target=A -target=B' ...
set -eu
subcommand=$1
shift

[ -d .terraform ] || terraform init
for targets in "$@"; do
  tries=1
  # shellcheck disable=SC2086 # One argument holds several flags.
  until terraform "$subcommand" -auto-approve $targets; do
    tries=$((tries + 1))
    [ "$tries" -le 10 ] || exit 1
  done
done
