# Everything is built the same way, so that drover, its tests and the bundle share one build cache.
export CGO_ENABLED := 0
export GOFLAGS := -trimpath -buildvcs=false

GOLANGCI_LINT_VERSION := v2.15.0
GOLANGCI_LINT := bin/golangci-lint-$(GOLANGCI_LINT_VERSION)
GORELEASER_VERSION := 2.11.2
GORELEASER := bin/goreleaser-$(GORELEASER_VERSION)/bin/goreleaser
VERSION ?= $(shell git describe --tags --match 'v*' --exact-match --dirty 2>/dev/null)
BUILD := go build -ldflags '-s -w -X github.com/drover-project/drover/internal/component.stamped=$(VERSION)'
AS_ROOT := scripts/as-root
# The double of AWS checks every request and policy against this. Only `make test` can do without it.
AWS_REFERENCE := bin/.aws-reference
e2e bench soak: export DROVER_AWS_REFERENCE := $(abspath $(AWS_REFERENCE))
test: export DROVER_AWS_REFERENCE ?= $(abspath $(wildcard $(AWS_REFERENCE)))
# One package at a time, so that there is one real cluster at a time.
REAL_TEST := $(AS_ROOT) go test -tags e2e -count=1 -p 1

.PHONY: build agents aws-reference cloud-check docs test lint e2e bench soak demo tools dist release release-check

build:
	$(BUILD) -o bin/drover ./cmd/drover

agents:
	for arch in amd64 arm64; do GOOS=linux GOARCH=$$arch $(BUILD) -o bin/drover-linux-$$arch ./cmd/drover || exit 1; done

docs:
	go run ./tools/manual docs

test:
	go test -timeout 30m ./...

lint: $(GOLANGCI_LINT)
	go run ./tools/stylecheck cmd examples internal test tools
	$(GOLANGCI_LINT) run
	for os in linux darwin windows; do GOOS=$$os go build ./... && GOOS=$$os go vet -tags e2e ./... || exit 1; done

$(GOLANGCI_LINT):
	GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
	mv bin/golangci-lint $@

demo:
	@scripts/demo

aws-reference: $(AWS_REFERENCE)

$(AWS_REFERENCE): scripts/install-aws-reference
	scripts/install-aws-reference $@

# This uses a real AWS account, and is billed. It asks first.
cloud-check: build
	[ "$$(go env GOOS)/$$(go env GOARCH)" = linux/amd64 ] || $(MAKE) agents
	go run ./examples/web/image bin/web.tar amd64
	go build -o bin/cloudcheck ./tools/cloudcheck
	bin/cloudcheck $(ARGS)

tools: aws-reference
	$(AS_ROOT) scripts/install-tools git mmdebstrap debian-archive-keyring iproute2 nftables openssh-client gcc pkg-config libseccomp-dev

e2e: tools build
	$(REAL_TEST) -timeout 20m ./internal/bundle ./internal/cluster/journal ./internal/cluster/metrics ./internal/provider/local/vnet -skip TestGoBuildsKubeadm
	$(REAL_TEST) -timeout 60m ./test/forecast ./test/e2e ./test/aws ./test/metal ./test/oke

bench: tools build
	go test -run '^$$' -bench . ./internal/...
	$(REAL_TEST) -timeout 90m -v ./test/bench ./test/scale ./test/metal -run '^$$' -bench . -benchtime 1x
	$(REAL_TEST) -timeout 30m -v ./test/aws -run '^$$' -bench . -benchtime 1x -tofu

soak: tools build
	$(AS_ROOT) scripts/install-tools qemu-system-x86 e2fsprogs
	go test -timeout 2h ./internal/roll -run Simulation -seeds 50000
	go test -timeout 2h ./internal/roll -run WindowsInRandomWorlds -seeds 8000
	go test -timeout 2h ./internal/provider/aws ./internal/provider/oke -kill-one-in 1
	go test -timeout 2h ./internal/provider/metal/quorum -run Histories -seeds 3000
	$(REAL_TEST) -timeout 20m ./test/s3test
	$(REAL_TEST) -timeout 1h ./internal/bundle -run TestGoBuildsKubeadm
	$(REAL_TEST) -timeout 1h -v ./test/e2e -run Killed -kill-rounds 10 -kill-seed 2
	$(REAL_TEST) -timeout 2h -v ./test/e2e -run 'ControlPlane|DedicatedEtcd|FromSource|MetalLB|AnotherPodNetwork|PreviousRelease|GatesAndKeep|Monitoring|Maintenance|History|Copies|Apps|TestRolls' -long
	$(REAL_TEST) -timeout 90m -v ./test/e2e -run Soak -soak 1h
	$(REAL_TEST) -timeout 1h -v ./test/aws -long
	$(REAL_TEST) -timeout 1h -v ./test/metal -long
	$(REAL_TEST) -timeout 1h -v ./test/oke -long
	$(REAL_TEST) -timeout 90m -v ./test/vm

$(GORELEASER):
	micromamba create --yes --quiet --prefix $(CURDIR)/bin/goreleaser-$(GORELEASER_VERSION) --channel conda-forge goreleaser=$(GORELEASER_VERSION)

dist: $(GORELEASER)
	$(GORELEASER) release --clean --snapshot --timeout 2h

release-check: tools dist
	$(AS_ROOT) scripts/install-tools libarchive-tools
	$(REAL_TEST) -timeout 2h -v ./test/release

release: $(GORELEASER)
	$(GORELEASER) release --clean --timeout 2h
