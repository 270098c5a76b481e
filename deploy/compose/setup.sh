#!/bin/sh
# Makes a trial cluster's credentials: setup.sh PRIVATE NODE ADDON
# PRIVATE keeps the authority and the operator's key. The other two get only what nodes and the example addon need.
# Running it again renews the certificates and keeps the key.
set -eu
umask 077
private=$1 node=$2 addon=$3
mkdir -p "$private" "$node" "$addon"

hivemesh certs "$private/certs" --addon acme.words >/dev/null
cp "$private"/certs/node/* "$node"
cp "$private"/certs/addons/acme.words/* "$addon"

if [ ! -s "$node/access.toml" ]; then
    made=$(hivemesh key admin --json)
    field() { echo "$made" | sed -n "s/.*\"$1\": *\"\([^\"]*\)\".*/\1/p"; }
    field key >"$private/key"
    printf '[[key]]\nname = "admin"\nsha256 = "%s"\n\n[[operator]]\ncaller = "key:admin"\n' "$(field sha256)" >"$node/access.toml"
fi
