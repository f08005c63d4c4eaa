.PHONY: test tools lint

# Runs every test, with the race detector, against real servers on loopback.
test: tools
	@bash .ci/test

# Installs the servers that are neither named in the environment nor on PATH.
tools:
	go run ./internal/testenv/install

lint:
	@bash .ci/lint
