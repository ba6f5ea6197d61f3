# One set of build flags everywhere, so that builds, tests and images share one cache.
export CGO_ENABLED := 0
export GOFLAGS := -trimpath -buildvcs=false
export AWS_EC2_METADATA_DISABLED := true

# Upstream Karpenter needs a newer Go than the product does.
PEER_TOOLCHAIN := go1.27.3

DIST := dist
BINDIR = $(or $(shell go env GOBIN),$(firstword $(subst :, ,$(shell go env GOPATH)))/bin)

.PHONY: build install dist release docs test test-race test-install test-moto test-upgrade test-kueue fuzz demo sandbox soak days generate lint lint-workflows bench bench-handover bench-live bench-scale help

build: ## Build bin/karpenter-scheduler and bin/sandbox
	@tools/build.sh bin/ ./cmd/karpenter-scheduler ./cmd/sandbox

install: ## Install karpenter-scheduler into Go's bin folder; takes BINDIR=DIR
	@tools/dist.sh build "$(BINDIR)" ./cmd/karpenter-scheduler
	@ln -sf karpenter-scheduler "$(BINDIR)/kubectl-karpenter"
	@echo "Installed $(BINDIR)/karpenter-scheduler, and a link to it for kubectl"

dist: ## Write release archives and the chart into dist/; takes VERSION=v1.2.3 and PLATFORMS="linux/amd64 linux/arm64"
	@tools/dist.sh archives "$(DIST)" $(PLATFORMS)

release: ## Write those and the image into dist/; needs buildah; also takes IMAGE=REPOSITORY, for the chart
	@tools/dist.sh release "$(DIST)" $(PLATFORMS)

# test/e2e is named first so that it starts first. It takes longest and mostly waits, so the others run beside it.
test: ## Run the unit and end-to-end tests
	@tools/build.sh bin/e2e/ ./cmd/karpenter-scheduler ./cmd/sandbox
	go test -vet=off -timeout 30m ./test/e2e ./...

# The control plane is Kubernetes' own, and under the race detector would be too slow to test against.
RACE := CGO_ENABLED=1 GOFLAGS="$(GOFLAGS) -race"
test-race: ## Run the tests, and the product in them, under the race detector; needs a C compiler; takes PACKAGES="a b"
	@tools/build.sh bin/race/ ./cmd/sandbox
	@$(RACE) tools/build.sh bin/race/ ./cmd/karpenter-scheduler
	$(RACE) PREBUILT_BIN="$(CURDIR)/bin/race" go test -vet=off -count=1 -timeout 2h $$(go list $(or $(PACKAGES),./...) | grep -v /cmd/sandbox$$)

test-install: ## Test the chart, image, archives, dashboards and alerts with helm, buildah and Prometheus; needs root; takes RUN=REGEXP
	tools=$$(tools/debian-tools.sh) && PATH=$$PATH:$$tools go test -vet=off -count=1 -timeout 30m -v -run '$(RUN)' ./test/install -with-tools

test-moto: ## Run the AWS provider against moto, which is installed into .tools; takes CATALOG=FILE
	moto=$$(tools/moto.sh) && go test -vet=off -count=1 -v ./test/moto -moto "$$moto" $(if $(CATALOG),-catalog "$(abspath $(CATALOG))")

test-upgrade: ## Upgrade from the first release with work in flight; needs git's history
	released=$$(tools/released.sh) && go test -vet=off -count=1 -v -run TestUpgrade ./test/e2e -released "$$released"

test-kueue: ## Have Kueue's own controllers admit a Job through a ProvisioningRequest
	@tools/build.sh bin/e2e/ ./cmd/karpenter-scheduler ./cmd/sandbox
	@cd test/kueue && ../../tools/build.sh ../../bin/kueue .
	module=$$(go -C test/kueue list -m -f '{{.Dir}}' sigs.k8s.io/kueue) && \
		go test -vet=off -count=1 -v -run TestKueue ./test/e2e -kueue "$(CURDIR)/bin/kueue" -kueue-module "$$module"

fuzz: ## Fuzz each parser in turn; takes FUZZTIME=30s for each, RUN=REGEXP and WORKERS=N
	@tools/fuzz.sh "$(or $(FUZZTIME),30s)" '$(RUN)'

demo: build ## Watch pending pods get nodes on a local cluster
	@bin/sandbox demo

sandbox: build ## Leave a local cluster running; its kubeconfig is .sandbox/kubeconfig
	@bin/sandbox up --dir .sandbox

generate: ## Regenerate deep copies, CRDs and clients from pkg/apis
	tools/generate.sh
	tools/chart.sh

docs: ## Regenerate the manual's tables of settings, metrics and NodePool fields, the chart's copies and the plain YAML
	tools/chart.sh
	go test -vet=off -count=1 -run Reference ./cmd/karpenter-scheduler/app ./provisioner/metrics ./manifests -update-docs
	rendered=$$(tools/render.sh) && printf '%s\n' "$$rendered" >manifests/install/karpenter-scheduler.yaml

lint: ## Run go vet and golangci-lint, which is installed into .tools
	go vet ./...
	tools/golangci-lint.sh run ./...

lint-workflows: ## Check GitHub's workflows with actionlint, which is installed into .tools
	tools/actionlint.sh .github/workflows/*.yml

soak: ## Inject faults, then crash at every write, and check what is left; takes SEED=N, FAULTS=N, REPLACE_DEFAULT=yes and SWEEP=no
	@tools/build.sh bin/ ./cmd/karpenter-scheduler ./cmd/sandbox ./test/soak
	@bin/soak $(if $(SEED),-seed $(SEED)) $(if $(FAULTS),-faults $(FAULTS)) $(if $(filter yes,$(REPLACE_DEFAULT)),-replace-default) $(if $(filter no,$(SWEEP)),-sweep 0)

days: ## Play seeded days in virtual time, and check them for harm, progress and waste; takes SEED=N, DAYS=N, EVENTS=N and SHRINK=N
	go test -vet=off -count=1 -timeout 0 -v -run '^TestDays$$' ./test/soak -brief=false -keep "$(CURDIR)/.sandbox/days" \
		-seed $(or $(SEED),1) -days $(or $(DAYS),4) -events $(or $(EVENTS),120) -shrink $(or $(SHRINK),20)

bench: ## Compare plans with Karpenter's; takes CATALOG=FILE, SCENARIOS="a b" and PEER=no
	@tools/build.sh bin/ ./cmd/karpenter-scheduler ./test/bench
ifneq ($(PEER),no)
	@cd test/peer && GOTOOLCHAIN=$(PEER_TOOLCHAIN) ../../tools/build.sh ../../bin/peer .
endif
	@bin/bench $(if $(filter no,$(PEER)),,-peer bin/peer) $(if $(CATALOG),-catalog "$(CATALOG)") $(SCENARIOS)

bench-handover: ## Play the same pods on us and on the stock scheduler, for 5 minutes; takes SCENARIOS="rollout trickle placeholders daemonset"
	@tools/build.sh bin/e2e/ ./cmd/karpenter-scheduler ./cmd/sandbox
	go test -vet=off -timeout 30m -run '^$$' -bench HandOver -benchtime 1x ./test/e2e -scenarios "$(SCENARIOS)"

bench-live: ## Play a generated day on us and on Karpenter; takes LENGTH=20m, SEED=N, CATALOG=FILE, RUNS=a,b and SVG=FILE
	@tools/build.sh bin/ ./cmd/karpenter-scheduler ./cmd/sandbox ./test/live
	@cd test/peer && GOTOOLCHAIN=$(PEER_TOOLCHAIN) ../../tools/build.sh ../../bin/peer-live ./live
	@bin/live $(if $(CATALOG),-catalog "$(CATALOG)") $(if $(SEED),-seed $(SEED)) $(if $(RUNS),-runs $(RUNS)) $(if $(LENGTH),-length $(LENGTH)) $(if $(SVG),-svg "$(SVG)")

bench-scale: ## Measure large clusters, on a snapshot and live, at full size and a tenth; takes NODES=N for the live size
	@tools/build.sh bin/e2e/ ./cmd/karpenter-scheduler ./cmd/sandbox
	go test -vet=off -timeout 30m -run '^$$' -bench 'Plan|Consolidate' -benchtime 3x ./test/scale
	go test -vet=off -timeout 3h -run '^$$' -bench Live -benchtime 1x ./test/scale -keep "$(CURDIR)/.sandbox/scale" $(if $(NODES),-live-nodes $(NODES))

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-15s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
