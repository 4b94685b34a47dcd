# Building, running and `make test` need only Go and make. `make help` lists the targets.

GO     ?= go
PREFIX ?= /usr/local
# Outside a git checkout the version is "dev" unless given: make VERSION=1.2.3
VERSION ?= $(or $(shell test -e .git && git describe --tags --always --dirty 2>/dev/null),dev)
# The last release, with which test-upgrade and lint-proto compare.
RELEASE ?= 291b42a
PLATFORMS ?= linux/amd64 linux/arm64 darwin/arm64

# The binary is static. With the same settings, builds, tests and linters share compiled packages.
export CGO_ENABLED := 0
export GOFLAGS := $(filter-out -trimpath,$(shell $(GO) env GOFLAGS)) -trimpath

# The race detector needs a C compiler that has its headers.
HAVE_CC = $(shell $$($(GO) env CC) -include stdlib.h -fsyntax-only -x c /dev/null >/dev/null 2>&1 && echo yes)
GO_TEST = $(if $(HAVE_CC),CGO_ENABLED=1 $(GO) test -race,$(GO) test)

# Not every shell expands the tilde in PREFIX=~/.local.
DESTINATION = $(DESTDIR)$(if $(filter ~/%,$(PREFIX)),$(HOME)$(patsubst ~%,%,$(PREFIX)),$(PREFIX))
TOOLS := $(CURDIR)/bin/tools
SHELL_SCRIPTS = .ci/run $(shell find . \( -name '.?*' -o -name node_modules -o -name target -o -name '*venv' -o -path ./bin \) -prune -o -name '*.sh' -print)

.PHONY: build build-faults run demo install uninstall dist test test-long test-long-nodes test-long-state test-install test-clients test-classic test-console test-http test-chart test-runbook test-upgrade test-full-disk test-memory test-faults jepsen jepsen-plant bench lint lint-go lint-proto lint-scripts has-release generate clean help

build: ## build bin/ferry, a static binary
	$(GO) build -buildvcs=false -ldflags '-X main.version=$(VERSION)' -o bin/ferry ./cmd/node

build-faults: ## build bin/ferry-faults, a test build whose clock and disk obey $FERRY_FAULTS
	$(GO) build -tags faults -buildvcs=false -ldflags '-X main.version=$(VERSION)' -o bin/ferry-faults ./cmd/node

run: build ## start a broker in ./ferry-data; ARGS='--nodes 3' starts three
	bin/ferry dev $(ARGS)

demo: build ## start three nodes, schedule messages, kill the leader and watch them arrive
	$(GO) run ./scripts/demo bin/ferry

install: build ## put the binary in PREFIX/bin, and completions and docs in PREFIX/share
	sh packaging/stage.sh bin/ferry '$(DESTINATION)'

uninstall: ## remove what install put under PREFIX
	cd '$(DESTINATION)' && rm -rf bin/ferry share/doc/ferry share/bash-completion/completions/ferry \
		share/zsh/site-functions/_ferry share/fish/vendor_completions.d/ferry.fish

dist: build ## build tarballs and .deb files in dist/, for PLATFORMS
	GO='$(GO)' bash packaging/dist.sh '$(VERSION)' $(PLATFORMS)

# The fault runs' tests read the product's source, which Go's cache of results cannot see from their module.
test: ## run the Go tests but for the long ones, with the race detector if there is a C compiler
	$(GO_TEST) -timeout 20m -skip '^TestLong' ./...
	$(GO) -C scripts/jepsen test -count 1 -timeout 20m -skip '^TestLong' ./...
	$(if $(filter linux,$(shell $(GO) env GOOS)),$(GO) -C scripts/bench test ./...)

test-long: test-long-nodes test-long-state ## run the Go tests whose names start with TestLong

# Only the packages that have such a test are linked. The reverse order starts the slowest early.
# Clusters mostly wait, so more tests run at once than two cores would be given.
test-long-nodes:
	$(GO_TEST) -timeout 20m -parallel 4 -run '^TestLong' $$($(GO) list ./... | sed "s,^$$($(GO) list -m),.," | grep -v '^./fsm' | sort -r | \
		while read -r package; do grep -qs '^func TestLong' "$$package"/*_test.go && echo "$$package"; done)
	$(GO) -C scripts/jepsen test -timeout 20m -run '^TestLong' ./...

test-long-state:
	$(GO_TEST) -timeout 30m -run '^TestLong' ./fsm/...

test-install: ## install from a git URL and from this machine's tarball, run each, and then the demo; needs git
	bash scripts/test-install.sh
	$(MAKE) demo

test-clients: build ## run the official RocketMQ clients against real nodes; needs Node.js, Python, Java and Rust
	bash scripts/clients/run.sh

test-classic: build ## run RocketMQ's classic clients against real nodes; needs Node.js, Java and Maven
	bash scripts/classic/run.sh

test-console: build ## drive the web console in headless Chromium
	bash scripts/console/run.sh

test-http: build ## call the HTTP API with curl, a generated client and generated requests; needs curl and Python
	bash scripts/http/run.sh

test-chart: ## lint the Helm chart, and run what it renders as plain processes; needs Linux and Helm
	$(GO) test -tags helm -count 1 -timeout 10m -run '^TestChart' ./packaging

test-runbook: build ## run the commands of docs/operating.md as they are written; needs Linux, root and iproute2
	bash scripts/runbook.sh

test-upgrade: build bin/ferry-$(RELEASE) ## upgrade a cluster of the last release under load, and restore its backup; needs Linux and git history
	$(GO) test -tags upgrade -count 1 -timeout 10m -v ./scripts/upgrade -old '$(CURDIR)/bin/ferry-$(RELEASE)' -new '$(CURDIR)/bin/ferry'

bin/ferry-$(RELEASE): | has-release
	source=$$(mktemp -d) && trap 'rm -rf "$$source"' EXIT && git archive '$(RELEASE)' | tar -x -C "$$source" && \
		$(GO) -C "$$source" build -buildvcs=false -ldflags '-X main.version=$(RELEASE)' -o '$(CURDIR)/$@' ./cmd/node

test-full-disk: build ## fill small volumes under real nodes; needs Linux, root, mkfs.ext4 and a loop device
	$(GO) test -tags fulldisk -count 1 -timeout 10m ./scripts/fulldisk

test-memory: build ## flood real nodes, and check their peak memory; needs Linux, root and cgroups
	$(GO) test -tags memory -count 1 -timeout 10m -v ./scripts/memory

test-faults: ## one run through every fault, on a fresh seed, a short one on bolt, a rolling restart and a split; needs what jepsen needs
	$(MAKE) jepsen ARGS='--faults mixed --duration 1m --expect-corrections'
	$(MAKE) jepsen ARGS='--raft-log bolt --faults power-all,damage-flip,snapshot --duration 10s'
	$(MAKE) jepsen ARGS='--scenario rolling-restart'
	$(MAKE) jepsen ARGS='--scenario split --shards 2 --nodes 5 --duration 10s --workload queue,timers,fifo,txn,topics'

jepsen: build-faults ## check real nodes under faults; needs Linux and root; ARGS='--list' shows the choices
	bash scripts/jepsen.sh --ferry bin/ferry-faults $(ARGS)

jepsen-plant: ## plant known bugs one by one, and see that a run catches each; ARGS='--help'
	$(GO) -C scripts/jepsen build -buildvcs=false -o '$(TOOLS)/' ./plant
	'$(TOOLS)/plant' $(ARGS)

bench: build ## measure Ferry beside NATS and RocketMQ; needs Linux, and Java and Maven for RocketMQ; ARGS='--help'
	$(GO) -C scripts/bench build -buildvcs=false -o '$(TOOLS)/' . tool
	'$(TOOLS)/bench' $(ARGS)

lint: lint-go lint-proto lint-scripts ## run every linter

lint-go: lint-tools
	$(GO) mod tidy -diff
	$(GO) vet ./...
	$(GO) vet -tags faults ./cmd/... ./internal/cli/...
	'$(TOOLS)/golangci-lint' run ./...
	'$(TOOLS)/golangci-lint' run --build-tags faults ./internal/cli/commands/serve
	for module in scripts/bench scripts/jepsen; do \
		(cd $$module && $(GO) mod tidy -diff && export GOOS=linux && $(GO) vet ./... && '$(TOOLS)/golangci-lint' run ./...) || exit; \
	done

# No type of the last release has changed, and the Go code is what proto/ generates.
lint-proto: has-release buf-tools proto-tools
	'$(TOOLS)/buf' lint proto
	git archive '$(RELEASE):proto' | '$(TOOLS)/buf' breaking proto --against '-#format=tar'
	fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && \
		PATH='$(TOOLS)':"$$PATH" '$(TOOLS)/buf' generate --template proto/buf.gen.yaml --output "$$fresh" && \
		diff -rq "$$fresh/internal/pb" internal/pb

lint-scripts:
	shellcheck --external-sources $(SHELL_SCRIPTS)
	bash scripts/clients/lint.sh
	bash scripts/classic/lint.sh
	bash scripts/console/lint.sh

generate: buf-tools proto-tools ## regenerate the Go code from proto/
	'$(TOOLS)/buf' lint proto
	PATH='$(TOOLS)':"$$PATH" '$(TOOLS)/buf' generate --template proto/buf.gen.yaml

# Each folder of tools/ is a module of its own, so that none lifts the product's versions.
%-tools:
	$(GO) -C tools/$* build -buildvcs=false -o '$(TOOLS)/' tool

has-release:
	@git cat-file -e '$(RELEASE)^{commit}' || { echo 'this clone lacks commit $(RELEASE); run git fetch --unshallow' >&2; exit 1; }

clean: ## remove what was built
	rm -rf bin dist

help: ## list the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-16s%s\n", $$1, $$2 }' Makefile
