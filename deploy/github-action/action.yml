name: turnwatch gate
description: Prove a list of commands on this commit, audit an agent's transcripts, and fail the job unless all holds.

inputs:
  commands:
    description: Shell commands to prove, one a line. All are run, even after one fails.
    required: true
  transcripts:
    description: Transcripts, or folders of them, to audit; one a line.
    default: ""
  strict:
    description: With true, claims that are not supported, though no alarm, and uncommitted changes fail the job too.
    default: "false"
  working-directory:
    description: Where the commands run, and where the paths of transcripts start.
    default: .
  python:
    description: A Python 3.11 or later, to install turnwatch with.
    default: python3

outputs:
  result:
    description: passed or failed.
    value: ${{ steps.gate.outputs.result }}
  ledger:
    description: The path of the ledger's export, to upload as an artifact.
    value: ${{ steps.gate.outputs.ledger }}
  public-key:
    description: The key that verifies the export.
    value: ${{ steps.gate.outputs.public-key }}

runs:
  using: composite
  steps:
    - id: install
      name: Install turnwatch
      shell: bash
      env:
        GATE_PYTHON: ${{ inputs.python }}
      run: bash "$GITHUB_ACTION_PATH/install.sh"
    - id: gate
      name: Prove, check and audit
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        GATE_PROGRAM: ${{ steps.install.outputs.program }}
        GATE_COMMANDS: ${{ inputs.commands }}
        GATE_TRANSCRIPTS: ${{ inputs.transcripts }}
        GATE_STRICT: ${{ inputs.strict }}
      run: bash "$GITHUB_ACTION_PATH/gate.sh"
