#!/bin/sh
# Makes a data directory for a new version of the store, to be checked in beside the earlier ones:
#   capture.sh OUTRIGGER FROZEN.wasm tests/compat/vN
set -eu

outrigger=$1
out=$3
OUTRIGGER_DATA_DIR=$(mktemp -d /tmp/compat.XXXXXX)
export OUTRIGGER_DATA_DIR DOCKER_HOST="unix://$OUTRIGGER_DATA_DIR/no-engine.sock"
trap 'rm -rf "$OUTRIGGER_DATA_DIR"' EXIT

await() {
    tries=600
    until "$@" >/dev/null 2>&1; do
        [ $((tries -= 1)) -gt 0 ] || { echo "gave up waiting for: $*" >&2 && exit 1; }
        sleep 0.1
    done
}
task() { "$outrigger" task list --job "$1" --json | sed -n "s/.*\"$2\": \"\{0,1\}\([a-z0-9-]*\).*/\1/p"; }
is_running() { [ "$(task "$1" state)" = running ]; }

# submit NAME TYPE SCRIPT [JOB-HCL [GROUP-HCL]]
submit() {
    "$outrigger" job run - <<HCL
job "$1" {
  type = "$2"
  ${4:-}
  group "group" {
    ${5:-}
    task "main" {
      driver = "frozen"
      env { SCRIPT = "$3" }
      config {}
    }
  }
}
HCL
}

env -i PATH=/usr/bin:/bin DOCKER_HOST="$DOCKER_HOST" "$outrigger" agent --data-dir "$OUTRIGGER_DATA_DIR" &
agent=$!
await "$outrigger" job list
"$outrigger" driver load "$2" --allow-spawn '*' --allow-user '*'
idle="trap 'exit 42' USR2; trap 'exit 123' INT; echo ready; sleep 3600 & wait"

submit finished batch "echo done"
submit stopped service "$idle"
submit nightly batch "echo tick" 'periodic { crons = ["0 3 1 1 * 2099"] }'
submit interrupted service "$idle" "" 'restart { delay = "10ms" }
    network {
      port "http" {}
    }'
await is_running stopped
await is_running interrupted
"$outrigger" job stop stopped
"$outrigger" job wait stopped || [ $? = 123 ]
"$outrigger" job wait finished

# One task ends while the agent is down, so only its keeper's record knows how.
pid=$(task interrupted pid)
kill -TERM "$agent"
wait "$agent"
kill -USR2 "$pid"
await sh -c "ls '$OUTRIGGER_DATA_DIR'/keeper/*/*.exited"

digest=$(sha256sum "$2" | cut -d' ' -f1)
mkdir "$out"
(cd "$OUTRIGGER_DATA_DIR" && find store.db keeper logs "drivers/$digest.wasm" -type f | tar -cf - -T -) |
    tar -xf - -C "$out"

# A last agent removes that task's cgroups.
"$outrigger" agent &
agent=$!
await "$outrigger" job stop interrupted
"$outrigger" job wait interrupted || true
kill -TERM "$agent"
wait "$agent"
