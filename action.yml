name: Set up sandtest
description: Installs sandtest, lets it create user namespaces, and caches its store
inputs:
  version:
    description: The release to install, such as 0.1.0. By default it is the action's own.
    default: ""
  releases:
    description: The address that holds each release's files in a folder such as v0.1.0. By default it is the action's repository.
    default: ""
  cache:
    description: Whether to keep the store between runs
    default: "true"
outputs:
  version:
    description: The release that was installed
    value: ${{ steps.install.outputs.version }}
runs:
  using: composite
  steps:
    - id: install
      shell: bash
      run: '"$GITHUB_ACTION_PATH/packaging/action.sh"'
      env:
        VERSION: ${{ inputs.version }}
        RELEASES: ${{ inputs.releases || format('{0}/{1}/releases/download', github.server_url, github.action_repository) }}
    - if: inputs.cache == 'true'
      uses: actions/cache@v4
      with:
        path: ${{ steps.install.outputs.store }}
        key: >-
          sandtest-${{ runner.arch }}-${{ steps.install.outputs.version }}-${{ github.job }}-${{
          hashFiles('**/sandtest.toml', '**/*.lock', '**/*-lock.*', '**/requirements*.txt', '**/go.sum') }}
        restore-keys: sandtest-${{ runner.arch }}-${{ steps.install.outputs.version }}-${{ github.job }}-
