# sudo resets PATH, and Go's own installer puts Go outside the new one.
TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/mini/tools
export PATH := $(TOOLS):$(PATH):/usr/local/go/bin
# One set of flags for building, vetting, linting and testing, so that they share Go's cache.
# Without grpcnotrace, gRPC defeats the linker's dead-code elimination. Without Go plug-ins,
# kubectl needs no C library. Debugging information would only be stripped again.
TAGS := seccomp,netgo,osusergo,grpcnotrace,kustomize_disable_go_plugin_support
export GOFLAGS := -buildvcs=false -trimpath -gcflags=all=-dwarf=false -tags=$(TAGS)
export CGO_ENABLED := 1
SHELL := /bin/sh

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
STATIC := -s -w -linkmode external -extldflags -static
PROGRAMS := internal/embedded/programs
KUBECTL := internal/cmd/kubectl
KUBECTL_VERSION := $(shell sed -n 's|.*k8s.io/kubectl v0\(\S*\).*|v1\1|p' $(KUBECTL)/go.mod)
KUBECTL_STAMP := $(foreach p,k8s.io/component-base/version k8s.io/client-go/pkg/version,\
	-X $p.gitVersion=$(KUBECTL_VERSION) -X $p.gitMajor=1 -X $p.gitMinor=$(word 2,$(subst ., ,$(KUBECTL_VERSION))))
# gzip would leave the binary 4 MB larger. An earlier build's copy in that format would be embedded too.
PACK = rm -f $(PROGRAMS)/*.gz; zstd -19 -T0 -q -f $< -o $@ && touch $@
ARCHES ?= amd64 arm64 arm
PREFIX ?= /usr/local
# Where dist/ will be published. Scripts read it from the environment, so that it stays text.
export URL
comma := ,
ARCH_LIST = $(subst $(comma), ,$(ARCHES))
CROSS = scripts/cross $* "$(TOOLS)"
# The benchmark's one test runs with the end-to-end tests, so that the race detector needs no build of client-go's clientset.
UNIT_PACKAGES = $$(go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./... | grep -v -e /e2e -e /differential -e /cmd/bench)

.PHONY: build install dist test lint test-unit test-e2e test-differential test-etcd test-faults test-vm bench demo demo-stop generate clean setup-and-compile setup-build setup-images setup-test setup-bench setup-dist setup-vm FORCE
.DELETE_ON_ERROR:
.NOTPARALLEL:
.PRECIOUS: bin/release/%/keeper bin/release/%/kubectl bin/release/%.zst

build: $(PROGRAMS)/keeper.zst $(PROGRAMS)/kubectl.zst
	go build -ldflags '$(STATIC) -X mini/internal/version.release=$(VERSION)' -o bin/mini .

# Go knows when the keeper is up to date, and leaves it untouched then.
bin/parts/keeper: FORCE | setup-build
	go build -ldflags '$(STATIC)' -o $@ ./internal/cmd/keeper

bin/parts/kubectl: $(wildcard $(KUBECTL)/*) | setup-build
	@echo building kubectl
	@cd $(KUBECTL) && go build -ldflags '-s -w $(KUBECTL_STAMP)' -o "$(CURDIR)/$@" .

$(PROGRAMS)/%.zst: bin/parts/%
	$(PACK)

install: build
	install -D -m 755 bin/mini "$(DESTDIR)$(PREFIX)/bin/mini"

dist: $(addprefix bin/release/mini-linux-,$(ARCH_LIST)) | setup-dist
	scripts/dist dist "$(VERSION)" $^

# The overlay puts this architecture's programs in the place of the native build's.
bin/release/mini-linux-%: bin/release/%/keeper.zst bin/release/%/kubectl.zst FORCE
	@echo '{"Replace": {"$(PROGRAMS)/keeper.zst": "$(word 1,$^)", "$(PROGRAMS)/kubectl.zst": "$(word 2,$^)"}}' >bin/release/$*/overlay.json
	$(CROSS) go build -overlay bin/release/$*/overlay.json -ldflags '$(STATIC) -X mini/internal/version.release=$(VERSION)' -o $@ .

bin/release/%/keeper: FORCE | setup-build
	@scripts/setup cross-$* "$(TOOLS)"
	$(CROSS) go build -ldflags '$(STATIC)' -o $@ ./internal/cmd/keeper

bin/release/%/kubectl: $(wildcard $(KUBECTL)/*) | bin/release/%/keeper
	@echo building kubectl for $*
	@$(CROSS) go build -C $(KUBECTL) -ldflags '-s -w $(KUBECTL_STAMP)' -o "$(CURDIR)/$@" .

bin/release/%.zst: bin/release/%
	$(PACK)

test: setup-and-compile lint test-unit test-e2e

# Installing mostly waits, so the libraries are compiled meanwhile.
setup-and-compile: setup-build
	GOGC=400 go build ./... & if scripts/setup test "$(TOOLS)"; then wait $$!; else kill $$! 2>/dev/null; exit 1; fi

# With empty caches most of the time goes into analysing dependencies, and much of that into collecting
# garbage. For kubectl's few lines, the linters that would analyse all of Kubernetes' are left out.
lint: setup-test
	GOGC=400 GOMEMLIMIT=1GiB go vet ./...
	GOGC=400 GOMEMLIMIT=3GiB golangci-lint run --disable govet ./...
	cd $(KUBECTL) && GOGC=400 GOMEMLIMIT=1GiB go vet ./... && golangci-lint run --disable staticcheck,govet,errorlint ./...
	shellcheck .ci/run internal/network/testdata/debian $$(find scripts -type f ! -name '*.go' ! -name '*.yaml')

# lint has vetted everything. Many tests mostly wait, so one more package runs than there are cores.
test-unit: setup-test $(PROGRAMS)/keeper.zst
	go test -race -vet=off -p $$(($$(nproc) + 1)) -timeout 15m $(UNIT_PACKAGES)

bin/parts/operator: FORCE | setup-build
	go build -ldflags '-s -w' -o $@ ./internal/cmd/operator

test-e2e: setup-test build bin/parts/operator
	go test -count=1 -vet=off -timeout 20m ./internal/e2e/... ./internal/cmd/bench

# The tests of rollouts and of several nodes with each server on etcd, and then the loss of a leader ten times.
ETCD_TESTS = $(shell sed -n 's/^func \(Test[A-Za-z]*\).*/\1/p' $(addprefix internal/e2e/,rollout_test.go agents_test.go services_test.go streams_test.go webhooks_test.go) | paste -sd '|')
# On etcd a lost key comes back from the datastore, and a server without a link cannot reach that.
NOT_ON_ETCD := TestSecretsNeedTheirKey|TestAServerWithLoopbackAloneWorksAndPicksUpALink
test-etcd: setup-test build
	MINI_TEST_DATASTORE=etcd go test -count=1 -timeout 30m -run '^($(ETCD_TESTS))$$' -skip '^($(NOT_ON_ETCD))$$' ./internal/e2e
	go test -count=10 -timeout 60m -v -run '^TestARolloutOutlastsItsLeader' ./internal/e2e

# KIND keeps to one kind, and SEED picks other odd values.
test-differential: setup-images build
	scripts/upstream install
	go test -count=1 -v -timeout 30m ./internal/differential $(if $(KIND),-run 'TestKinds/^$(KIND)\.') $(if $(SEED),-seed '$(SEED)')

# The revision that test-faults upgrades from: the last release.
PREVIOUS ?= 118af3e
bin/previous/$(PREVIOUS)/bin/mini: $(PROGRAMS)/kubectl.zst
	rm -rf bin/previous && mkdir -p bin/previous/$(PREVIOUS)
	git archive $(PREVIOUS) | tar -x -C bin/previous/$(PREVIOUS)
	cp $< bin/previous/$(PREVIOUS)/$<
	$(MAKE) -C bin/previous/$(PREVIOUS) -o $< build VERSION=$(PREVIOUS)

# The long runs of each test file that uses testenv/faults, with the soak last. SEED picks other faults.
test-faults: export MINI_TEST_FAULTS := long
test-faults: export MINI_TEST_PREVIOUS := $(CURDIR)/bin/previous/$(PREVIOUS)/bin/mini
test-faults: setup-test build bin/previous/$(PREVIOUS)/bin/mini
	scripts/test-faults

# The guests run what dist/ holds.
test-vm: setup-vm dist
	scripts/vm/run "$(TOOLS)" $(filter-out arm,$(ARCH_LIST))
ifneq ($(filter arm,$(ARCH_LIST)),)
	scripts/cross arm "$(TOOLS)" go test -ldflags '$(STATIC)' -exec qemu-arm -timeout 30m ./internal/store/... ./internal/apiserver
endif

bench: setup-bench build
	$(if $(findstring -upstream=false,$(BENCH_FLAGS)),,scripts/upstream install)
	go build -tags $(TAGS),noetcd -ldflags '$(STATIC)' -o bin/parts/mini-noetcd .
	go run ./internal/cmd/bench $(BENCH_FLAGS)

demo: setup-images build
	@scripts/demo start

demo-stop:
	@scripts/demo stop

generate:
	scripts/generate-openapi

clean:
	rm -rf bin dist $(PROGRAMS)/*.zst

setup-build setup-images setup-test setup-bench setup-dist setup-vm:
	@scripts/setup $(@:setup-%=%) "$(TOOLS)"
