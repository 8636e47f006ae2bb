version: "2"
run:
  build-tags: [e2e]
linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, misspell, nilerr, nolintlint, revive, unconvert, usestdlibvars]
  settings:
    depguard:
      rules:
        # The core is everything outside the providers' directories, so a new package is in it.
        core-imports-no-provider:
          files: ["**/internal/**", "!**/internal/provider/*/**", "!**/internal/cli/providers.go", "!**/spectest/**", "!$test"]
          list-mode: lax
          allow: [github.com/drover-project/drover/internal/provider/resource, github.com/drover-project/drover/internal/provider/terraform]
          deny:
            - {pkg: github.com/drover-project/drover/internal/provider/, desc: only cli/providers.go may import a provider}
        core-imports-no-sdk:
          files: ["**/internal/**", "!**/internal/provider/*/**", "!$test"]
          deny:
            - {pkg: github.com/aws/, desc: a cloud's SDK belongs to its provider}
            - {pkg: github.com/oracle/, desc: a cloud's SDK belongs to its provider}
        only-cli-imports-cluster:
          files: ["**/internal/**", "!**/internal/cli/**", "!**/internal/cluster/**", "!$test"]
          deny:
            - {pkg: github.com/drover-project/drover/internal/cluster, desc: cluster runs only on the operator's machine}
            - {pkg: github.com/drover-project/drover/internal/cli, desc: nothing imports the command line}
        node-imports-no-operator-code:
          files: ["**/internal/node/**", "!$test"]
          deny:
            - {pkg: github.com/drover-project/drover/internal/provider, desc: a node sees its provider through node/platform}
            - {pkg: github.com/drover-project/drover/internal/importer, desc: importer runs only on the operator's machine}
        operator-imports-no-agent:
          files: ["**/internal/cluster/**", "!$test"]
          list-mode: lax
          allow: [github.com/drover-project/drover/internal/node/boot]
          deny:
            - {pkg: github.com/drover-project/drover/internal/node/, desc: node/boot is the whole contract with a machine}
        engine-is-a-library:
          files: ["**/internal/roll/**", "!**/internal/roll/sim/**", "!$test"]
          list-mode: lax
          allow: [github.com/drover-project/drover/internal/roll, github.com/drover-project/drover/internal/nodegroup, github.com/drover-project/drover/internal/retry]
          deny:
            - {pkg: github.com/drover-project/drover/internal/, desc: the engine depends only on nodegroup and retry}
        nodegroup-imports-nothing:
          files: ["**/internal/nodegroup/*.go", "!$test"]
          deny:
            - {pkg: github.com/drover-project/drover/internal/, desc: nodegroup is the bottom layer}
    nolintlint: {require-explanation: true, require-specific: true}
  exclusions:
    rules:
      # Closing what was only read, and printing, have no error worth handling.
      - linters: [errcheck]
        source: '^\s*defer (\S+\.Close|os\.Remove(All)?)\(|fmt\.Fprint'
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/drover-project/drover]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
