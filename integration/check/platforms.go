package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/tools/go/packages"
)

// otherPlatforms only checks types, unless the run is full: each build takes a minute.
func (o options) otherPlatforms(ctx context.Context) (failures error) {
	for _, platform := range []string{"linux/arm64", "linux/386", "darwin/arm64", "windows/amd64", "freebsd/amd64"} {
		system, architecture, _ := strings.Cut(platform, "/")
		target := environment{"GOOS=" + system, "GOARCH=" + architecture}
		err := target.checkTypes(ctx)
		if err == nil && o.full {
			err = target.goTool(ctx, "build", allPackages)
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", platform, err))
		}
	}
	return failures
}

func (e environment) checkTypes(ctx context.Context) (failures error) {
	// With all their syntax asked for, dependencies are read and not compiled.
	loaded, err := packages.Load(&packages.Config{Context: ctx, Mode: packages.LoadAllSyntax, Env: e.whole()}, allPackages)
	for pkg := range packages.Postorder(loaded) {
		for _, failure := range pkg.Errors {
			failures = errors.Join(failures, failure)
		}
	}
	return errors.Join(err, failures)
}
