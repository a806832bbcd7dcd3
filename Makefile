# `make run`, `make test` and `make bench` install what they lack, and call sudo where they need root.

TARGET := $(or $(CARGO_TARGET_DIR),target)
AS_ROOT := $(CURDIR)/scripts/as-root
SHELL_SCRIPTS = $(shell git grep -lE '^.!/(usr/bin/env |bin/)(ba)?sh' -- ':!*.md' ':!*.rs')

PREFIX ?= /usr/local
PROFILE ?= release
BUILT = $(TARGET)/$(patsubst dev,debug,$(PROFILE))
INSTALLER = $(if $(DESTDIR),,$(AS_ROOT)) env PREFIX='$(PREFIX)' DESTDIR='$(DESTDIR)' packaging/install

# With --workspace every target gets the same features of a dependency, so none is compiled twice.
PRODUCT = --workspace --locked --bin agentboxd --bin agentboxctl

.PHONY: build run test test-unit test-e2e test-agents test-cluster test-gvisor test-long test-vm test-upgrade test-cargo-install bench fuzz lint lab-assets
.PHONY: programs install uninstall deb
.NOTPARALLEL:

build:
	@scripts/install-packages build
	cargo build --workspace --locked

ifeq ($(strip $(value ARGS)),)
run:
	@scripts/install-packages build run demo
	cargo build $(PRODUCT) --bin agentbox-lab
	@tests/assets/certificates $(TARGET)/lab >/dev/null
	@$(AS_ROOT) $(TARGET)/debug/agentbox-lab demo
else
run:
	@scripts/install-packages build run
	cargo build $(PRODUCT)
	@scripts/run-sandbox $(TARGET)/debug $(value ARGS)
endif

test: test-unit test-e2e

test-unit: build
	cargo test --workspace --locked

# More labs than cores would finish sooner, but a starved one misses the 40 ms for a denial's line.
LABS ?= $(shell cores=$$(nproc); echo $$((cores < 16 ? cores : 16)))

# TESTS narrows the run: make test-e2e TESTS=walls::
E2E = cargo test --workspace --test e2e --locked \
	--config 'target."cfg(unix)".runner = ["$(AS_ROOT)"$(RUNNER_ENV)]' --
SLOW_CLUSTERS = cluster::slow:: cluster::service::
test-e2e: build lab-assets
	$(E2E) --test-threads $(LABS) --skip ::long_ --skip agents::slow:: $(SLOW_CLUSTERS:%=--skip %) $(TESTS)

# The agents at a terminal, and a profile's image.
test-agents: build lab-assets
	@scripts/install-packages deb agents
	$(AS_ROOT) tests/assets/profile-base $(TARGET)/lab
	$(E2E) --test-threads $(LABS) $(or $(TESTS),agents::slow::)

# Kubernetes. A cluster of two nodes takes about 3 GiB.
CLUSTERS ?= 2
test-cluster: build lab-assets
	$(E2E) --test-threads $(CLUSTERS) $(or $(TESTS),cluster::)

# The container tests that apply under gVisor, run there.
test-gvisor: RUNNER_ENV = , "env", "LAB_RUNTIME=runsc"
test-gvisor: build lab-assets
	$(E2E) --test-threads $(LABS) $(or $(TESTS),--exact $$($(E2E) --list | tests/gvisor-filters))

# Tests that test-e2e runs small, at their full size.
test-long: build lab-assets
	$(E2E) --test-threads 1 ::long_

test-vm: build
	@scripts/install-packages deb vm
	tests/vm/run $(SUITE)

# The commit of the last release.
RELEASE ?= bd41113
test-upgrade: build
	@scripts/install-packages deb vm
	package=$$(tests/vm/released $(RELEASE)) && RELEASED=$$package tests/vm/run $(SUITE)

test-cargo-install: build lab-assets
	tests/cargo-install

programs:
	@scripts/install-packages build
	cargo build $(PRODUCT) --profile $(PROFILE)

install: programs
	$(if $(DESTDIR),,@scripts/install-packages run)
	$(INSTALLER) add $(BUILT)

uninstall:
	$(INSTALLER) remove

deb: programs
	@scripts/install-packages deb
	@packaging/deb $(PROFILE)

bench: lab-assets
	@scripts/install-packages build bench
	cargo build --workspace --locked --release
	$(AS_ROOT) $(TARGET)/release/agentbox-bench $(ARGS)

# make fuzz FUZZ_SECONDS=600 TESTS=dns
FUZZ_SECONDS ?= 30
fuzz:
	@scripts/install-packages build
	fuzz/run $(FUZZ_SECONDS) $(TESTS)

lint:
	@scripts/install-packages build lint
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	cargo clippy --workspace --test e2e --locked -- -D warnings
	shellcheck $(SHELL_SCRIPTS)
	scripts/lint-clients $(TARGET)/lab

# A lab would build the first itself, but as root.
lab-assets:
	@scripts/install-packages run demo lab
	@tests/assets/build $(TARGET)/lab >/dev/null
	@tests/assets/clients $(TARGET)/lab
	@tests/cluster/install $(TARGET)/lab
