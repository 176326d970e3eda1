package main

import (
	"context"
	"debug/buildinfo"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const module = "github.com/rdmaconn/rdmaconn"

// unlinked are the only modules that the library may require and not link.
var unlinked = []string{
	"github.com/stretchr/testify",  // for the tests beside the code
	"go.yaml.in/yaml/v3",           // testify imports it
	"github.com/ebitengine/purego", // only package ibverbs imports it
	"github.com/google/go-cmp",     // netlink imports it under a build tag
}

// useFromAnotherModule commits the working tree to a new repository, which git
// then takes for the module's URL. A module that holds a copy of the example
// gets the library from there and runs, and the command is installed from there. Another gets
// only the Prometheus module, and must build with that.
func useFromAnotherModule(ctx context.Context) error {
	work, err := os.MkdirTemp("", "rdmaconn-consumer")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	repository, consumer := filepath.Join(work, "repository"), filepath.Join(work, "consumer")
	command, exporter := filepath.Join(work, "rconn"), filepath.Join(work, "exporter")
	example := filepath.Join(work, "example")
	cache, err := environment{}.command(ctx, "go", "env", "GOMODCACHE").Output()
	if err = errors.Join(err,
		environment{"GOWORK=off"}.goTool(ctx, "mod", "download"),
		environment{"GOWORK=off"}.goTool(ctx, "-C", "rconnprom", "mod", "download"),
		os.CopyFS(consumer, os.DirFS("examples/http")),
		os.CopyFS(exporter, os.DirFS("examples/metrics")),
	); err != nil {
		return err
	}

	env := environment{
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
		"GIT_ALLOW_PROTOCOL=file", "GOPRIVATE=" + module,
		// Its dependencies come from our module cache, and nothing goes into that.
		"GOPROXY=file://" + strings.TrimSpace(string(cache)) + "/cache/download", "GOSUMDB=off",
		"GOMODCACHE=" + filepath.Join(work, "cache"), "GOFLAGS=-trimpath -modcacherw -mod=mod", "GOWORK=off", "GOBIN=" + work,
	}
	git := "git --git-dir=" + repository + " --work-tree=. -c user.name=check -c user.email=check@localhost -c commit.gpgsign=false "
	for _, step := range []struct{ dir, line string }{
		{".", "git init --quiet --bare --initial-branch=main " + repository},
		{".", git + "add --all"},
		{".", git + "commit --quiet --no-verify --message=snapshot"},
		{consumer, "go mod init example.com/consumer"},
		{consumer, "go get " + module + "@main"},
		{consumer, "go build -o " + example},
		{consumer, example},
		{exporter, "go mod init example.com/exporter"},
		{exporter, "go get " + module + "/rconnprom@main"},
		{exporter, "go build -mod=readonly ."},
		{work, "go install " + module + "/cmd/rconn@main"},
		{work, command + " help bench"},
	} {
		words := strings.Fields(step.line)
		cmd := env.command(ctx, words[0], words[1:]...)
		cmd.Dir = step.dir
		if err := quietly(cmd); err != nil {
			return err
		}
	}

	list := env.command(ctx, "go", "mod", "graph")
	list.Dir, list.Stderr = consumer, os.Stderr
	graph, err := list.Output()
	if err != nil {
		return fmt.Errorf("go mod graph: %w", err)
	}
	// The command links the whole library, so it shows which modules that needs.
	build, err := buildinfo.ReadFile(command)
	if err != nil {
		return err
	}
	needed := slices.Clone(unlinked)
	for _, dependency := range build.Deps {
		needed = append(needed, dependency.Path)
	}
	return errors.Join(requiresOnly(string(graph), needed), requireStatic(example), requireStatic(command))
}

// requireStatic is for a program that does not import package ibverbs.
func requireStatic(program string) error {
	file, err := elf.Open(program)
	if err != nil {
		return err
	}
	defer file.Close()
	if libraries, err := file.ImportedLibraries(); err != nil || len(libraries) > 0 {
		return errors.Join(err, fmt.Errorf("%s is linked with %q", filepath.Base(program), libraries))
	}
	return nil
}

// requiresOnly judges the library's edges in a consumer's module graph. Each one raises
// the consumer's own version of that module, whichever of our packages it imports.
func requiresOnly(graph string, needed []string) error {
	var found bool
	var needless []string
	for edge := range strings.Lines(graph) {
		from, to, _ := strings.Cut(edge, " ")
		if !strings.HasPrefix(from, module+"@") {
			continue
		}
		found = true
		if path, _, _ := strings.Cut(to, "@"); path != "go" && !slices.Contains(needed, path) {
			needless = append(needless, to)
		}
	}
	if !found {
		return errors.New("the library is not in the consumer's module graph")
	}
	if len(needless) > 0 {
		return fmt.Errorf("go get raises a user's modules to these, which the library does not link; move what imports them to examples/ or integration/:\n%s", strings.Join(needless, ""))
	}
	return nil
}
