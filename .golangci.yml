version: "2"
run:
  build-tags: [e2e]
linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, misspell, nilerr, nolintlint, revive, unconvert, usestdlibvars]
  settings:
    depguard:
      rules:
        # The core is everything but the targets and the one file that names them, so a new package is in it.
        core-knows-no-target:
          files: ["**/internal/**", "!**/internal/provider/*/**", "!**/internal/cli/providers.go", "!$test"]
          deny:
            - {pkg: github.com/drover-project/drover/internal/provider/, desc: only cli/providers.go may know a target by name}
        core-knows-no-cloud:
          files: ["**/internal/**", "!**/internal/provider/*/**", "!$test"]
          deny:
            - {pkg: github.com/aws/, desc: a cloud's SDK belongs to its target}
            - {pkg: github.com/oracle/, desc: a cloud's SDK belongs to its target}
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
