# `make run`, `make test` and `make bench` install what they lack, and call sudo where they need root.

TARGET := $(or $(CARGO_TARGET_DIR),target)
AS_ROOT := $(CURDIR)/scripts/as-root
SHELL_SCRIPTS = $(shell git grep -lE '^.!/(usr/bin/env |bin/)(ba)?sh' -- ':!*.md' ':!*.rs')

.PHONY: build run test test-unit test-e2e test-vm bench lint lab-assets
.NOTPARALLEL:

build:
	@scripts/install-packages build
	cargo build --workspace --locked

ifeq ($(strip $(value ARGS)),)
run: build lab-assets
	@$(AS_ROOT) $(TARGET)/debug/agentbox-lab demo
else
run: build
	@scripts/install-packages run
	@scripts/run-sandbox $(TARGET)/debug $(value ARGS)
endif

test: test-unit test-e2e test-vm

test-unit: build
	cargo test --workspace --exclude agentbox-lab --locked

# TESTS narrows the run: make test-e2e TESTS=walls::
test-e2e: build lab-assets
	cargo test --workspace --test e2e --locked \
		--config 'target."cfg(unix)".runner = ["$(AS_ROOT)"]' -- $(TESTS)

test-vm: build
	@scripts/install-packages vm
	tests/vm/run

bench: lab-assets
	@scripts/install-packages build
	cargo build --workspace --locked --release
	$(AS_ROOT) $(TARGET)/release/agentbox-bench $(ARGS)

lint:
	@scripts/install-packages build lint
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	shellcheck $(SHELL_SCRIPTS)

# A lab would build these itself, but as root.
lab-assets:
	@scripts/install-packages run lab
	@tests/assets/build $(TARGET)/lab >/dev/null
