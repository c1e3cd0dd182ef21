name: mcp-proctor
description: Test an MCP server or client against the specification
branding:
  icon: check-circle
  color: green

inputs:
  args:
    description: >-
      The arguments of mcp-proctor, as in a shell, such as "server -- python server.py".
      The default tests the targets of mcp-proctor.toml.
    default: run
  working-directory:
    description: The folder to run in
    default: .
  summary:
    description: Whether to add the report to the job's summary
    default: "true"

outputs:
  exit-code:
    description: 0 if nothing failed, 1 on findings, 2 if the run could not finish
    value: ${{ steps.test.outputs.exit-code }}

runs:
  using: composite
  steps:
    - id: source
      name: Fingerprint the source
      shell: bash
      run: |
        cd "$GITHUB_ACTION_PATH"
        digest=$(find Cargo.* askama.toml profiles schemas suite/build.rs suite/src vectors -type f -print0 |
          LC_ALL=C sort -z | xargs -0 cat | git hash-object --stdin)
        # A binary that was built on one image may not start on an older one.
        echo "digest=$digest${ImageOS:+-$ImageOS}" >>"$GITHUB_OUTPUT"

    # Restored and saved apart, so that a run with findings fills the cache too.
    - id: cache
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/mcp-proctor
        key: mcp-proctor-${{ runner.os }}-${{ runner.arch }}-${{ steps.source.outputs.digest }}

    - name: Build mcp-proctor
      if: steps.cache.outputs.cache-hit != 'true'
      shell: bash
      run: |
        cd "$GITHUB_ACTION_PATH"
        cargo install --locked --path . --root "$RUNNER_TEMP/mcp-proctor"

    - if: steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/mcp-proctor
        key: ${{ steps.cache.outputs.cache-primary-key }}

    - id: test
      name: Run mcp-proctor
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PROCTOR_ARGS: ${{ inputs.args }}
        PROCTOR_SUMMARY: ${{ inputs.summary }}
      run: |
        echo "$RUNNER_TEMP/mcp-proctor/bin" >>"$GITHUB_PATH"
        if [[ $PROCTOR_SUMMARY == true ]]; then export MCP_PROCTOR_SUMMARY=$GITHUB_STEP_SUMMARY; fi
        words=()
        eval "words=($PROCTOR_ARGS)"
        code=0
        "$RUNNER_TEMP/mcp-proctor/bin/mcp-proctor" "${words[@]}" || code=$?
        echo "exit-code=$code" >>"$GITHUB_OUTPUT"
        exit "$code"
