package main

import (
	"bytes"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
)

//go:embed testdata
var testdata embed.FS

// suiteProgram is in a suite's directory, with the files that its tests read.
const suiteProgram = "suite.test"

// build fills programs with this program, and a directory for each suite.
func build(ctx context.Context, suites []suite, work, programs string) error {
	if _, err := goTool(ctx, "build", "-o", filepath.Join(programs, "upstream"), "./integration/upstream"); err != nil {
		return err
	}
	w, err := newWorkspace(ctx, work)
	if err != nil {
		return err
	}
	for _, s := range suites {
		if err := w.build(ctx, s, filepath.Join(programs, s.name)); err != nil {
			return fmt.Errorf("building %s: %w", s, err)
		}
	}
	return nil
}

func goTool(ctx context.Context, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=0"), &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(output)), nil
}

// A workspace is a directory whose go.work joins our modules and a copy of gRPC's, because
// the go command takes no overlay beneath GOMODCACHE.
type workspace string

func newWorkspace(ctx context.Context, dir string) (workspace, error) {
	root, err := os.Getwd()
	if err != nil {
		return "", err
	}
	if _, err := goTool(ctx, "mod", "download", grpcModule); err != nil {
		return "", err
	}
	grpc, err := goTool(ctx, "list", "-m", "-f", "{{.Dir}}", grpcModule)
	if err != nil {
		return "", err
	}
	if err := os.CopyFS(filepath.Join(dir, "grpc"), os.DirFS(grpc)); err != nil {
		return "", err
	}
	// Raft's requirements name this old module, which has a second copy of a package that gRPC imports.
	if _, err := goTool(ctx, "mod", "edit", "-exclude=cloud.google.com/go@v0.34.0", filepath.Join(dir, "grpc", "go.mod")); err != nil {
		return "", err
	}
	_, err = goTool(ctx, "-C", dir, "work", "init", root, filepath.Join(root, "integration"), "grpc")
	return workspace(dir), err
}

func (w workspace) directoryOf(ctx context.Context, importPath string) (string, error) {
	return goTool(ctx, "-C", string(w), "list", "-f", "{{.Dir}}", importPath)
}

func (w workspace) build(ctx context.Context, s suite, into string) error {
	netDir, err1 := w.directoryOf(ctx, "net")
	dir, err2 := w.directoryOf(ctx, s.path)
	files, err3 := w.directoryOf(ctx, s.files)
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}

	o := overlay{}
	err := errors.Join(
		o.add(netDir, "net.go", "rconn.go"),
		o.edit(netDir, edit{"dial.go", "func (d *Dialer) DialContext(", "func (d *Dialer) plainDialContext("}),
		o.edit(netDir, edit{"dial.go", "func (lc *ListenConfig) Listen(", "func (lc *ListenConfig) plainListen("}),
		o.add(dir, "suite.go", "rconn_test.go"),
		o.edit(dir, edit{"rconn_test.go", "SUITE", path.Base(s.path)}),
	)
	for _, name := range s.additions {
		err = errors.Join(err, o.add(dir, name, "rconn_"+strings.TrimSuffix(name, ".go")+"_test.go"))
	}
	for _, e := range s.edits {
		err = errors.Join(err, o.edit(dir, e))
	}
	index := filepath.Join(string(w), s.name+".json")
	if err = errors.Join(err, o.write(index), os.CopyFS(filepath.Join(into, s.filesAt), os.DirFS(files))); err != nil {
		return err
	}
	_, err = goTool(ctx, "-C", string(w), "test", "-c", "-trimpath", "-vet=off", "-overlay", index, "-o", filepath.Join(into, suiteProgram), s.path)
	return err
}

// An overlay has the text that the go command is to see in some files.
type overlay map[string][]byte

func (o overlay) add(dir, ours, as string) (err error) {
	o[filepath.Join(dir, as)], err = testdata.ReadFile("testdata/" + ours)
	return err
}

func (o overlay) edit(dir string, e edit) (err error) {
	file := filepath.Join(dir, e.file)
	text, ok := o[file]
	if !ok {
		if text, err = os.ReadFile(file); err != nil {
			return err
		}
	}
	if !bytes.Contains(text, []byte(e.old)) {
		return fmt.Errorf("%s no longer has %q", file, e.old)
	}
	o[file] = bytes.ReplaceAll(text, []byte(e.old), []byte(e.new))
	return nil
}

// write makes the argument of -overlay, and beside it the files that it names.
func (o overlay) write(index string) error {
	replace := map[string]string{}
	for file, text := range o {
		replace[file] = fmt.Sprint(index, ".", len(replace))
		if err := os.WriteFile(replace[file], text, 0o644); err != nil {
			return err
		}
	}
	text, err := json.Marshal(struct{ Replace map[string]string }{replace})
	if err != nil {
		return err
	}
	return os.WriteFile(index, text, 0o644)
}
