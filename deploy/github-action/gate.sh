#!/usr/bin/env bash
# Inputs arrive as variables, and are only ever passed on as single arguments.
set -uo pipefail

folder=$(mktemp -d "$RUNNER_TEMP/turnwatch-gate.XXXXXX") || exit
state=$folder/state
# Taken before anything of the agent's runs, so a ledger that it signs anew is caught.
public_key=$("$GATE_PROGRAM" ledger key --state "$state") || exit
result=passed

lines() { tr -d '\r' <<<"$1" | sed -e 's/^[[:space:]]*//' -e 's/[[:space:]]*$//' -e '/^$/d' -e '/^#/d'; }
# macOS has bash 3.2, which lacks mapfile, and takes an empty array for an unset one.
commands=() transcripts=()
while IFS= read -r line; do commands+=("$line"); done < <(lines "$GATE_COMMANDS")
while IFS= read -r line; do transcripts+=("$line"); done < <(lines "$GATE_TRANSCRIPTS")

check=(check --state "$state" --public-key "$public_key" --markdown)
audit=(audit --markdown --all --alarms)
if [[ $GATE_STRICT == true ]]; then
  check+=(--clean)
  audit+=(--strict)
elif [[ $GATE_STRICT != false ]]; then
  echo "::error::the strict input is true or false"
  exit 64
fi

# First, so that the commands cannot change what is audited.
if ((${#transcripts[@]})); then
  "$GATE_PROGRAM" "${audit[@]}" -- "${transcripts[@]}" >"$folder/claims.md" || result=failed
fi
claims=$(cat "$folder/claims.md" 2>/dev/null)

for command in ${commands[@]+"${commands[@]}"}; do
  env -u GITHUB_OUTPUT -u GITHUB_STEP_SUMMARY -u GITHUB_ENV -u GITHUB_PATH \
    "$GATE_PROGRAM" prove --state "$state" -- bash -eo pipefail -c "$command" </dev/null ||
    result=failed
done
proofs=$("$GATE_PROGRAM" "${check[@]}") || result=failed
"$GATE_PROGRAM" ledger export --state "$state" >"$folder/ledger.jsonl" || result=failed

printf '## turnwatch: %s\n\n%s\n\n%s\n' "$result" "$proofs" "$claims" | tee -a "$GITHUB_STEP_SUMMARY"
printf '%s\n' "result=$result" "ledger=$folder/ledger.jsonl" "public-key=$public_key" >>"$GITHUB_OUTPUT"
[[ $result == passed ]]
