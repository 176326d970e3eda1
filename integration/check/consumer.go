package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
)

const module = "github.com/rdmaconn/rdmaconn"

// useFromAnotherModule commits the working tree to a new repository, which git
// then takes for the module's URL. A module that holds a copy of the example
// gets the library from there, and runs.
func useFromAnotherModule(ctx context.Context) error {
	work, err := os.MkdirTemp("", "rdmaconn-consumer")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	repository, consumer := filepath.Join(work, "repository"), filepath.Join(work, "consumer")
	cache, err := environment{}.command(ctx, "go", "env", "GOMODCACHE").Output()
	if err = errors.Join(err, os.CopyFS(consumer, os.DirFS("examples/http"))); err != nil {
		return err
	}

	env := environment{
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
		"GIT_ALLOW_PROTOCOL=file", "GOPRIVATE=" + module,
		// Its dependencies come from our module cache, and nothing goes into that.
		"GOPROXY=file://" + strings.TrimSpace(string(cache)) + "/cache/download", "GOSUMDB=off",
		"GOMODCACHE=" + filepath.Join(work, "cache"), "GOFLAGS=-trimpath -modcacherw -mod=mod", "GOWORK=off",
	}
	git := "git --git-dir=" + repository + " --work-tree=. -c user.name=check -c user.email=check@localhost -c commit.gpgsign=false "
	for _, step := range []struct{ dir, line string }{
		{".", "git init --quiet --bare --initial-branch=main " + repository},
		{".", git + "add --all"},
		{".", git + "commit --quiet --no-verify --message=snapshot"},
		{consumer, "go mod init example.com/consumer"},
		{consumer, "go get " + module + "@main"},
		{consumer, "go run ."},
	} {
		words := strings.Fields(step.line)
		cmd := env.command(ctx, words[0], words[1:]...)
		cmd.Dir = step.dir
		if err := quietly(cmd); err != nil {
			return err
		}
	}
	return nil
}
