package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const (
	apidiff = "golang.org/x/exp/cmd/apidiff@v0.0.0-20261121134650-e1094eeca1b5"
	// records has a file of export data for each package whose API is kept.
	records = "integration/check/api"
	// aliased is internal, but package verbs offers these of its types as its own.
	aliased      = "internal/device/driver"
	aliasedTypes = `\b(SendRequest|RecvRequest|Completion|Segment|Remote|Destination|Status)\b`
)

// An apiTool is an installed apidiff.
type apiTool string

// Records are made and read for one platform.
var apiEnvironment = environment{"GOOS=linux", "GOARCH=amd64"}

func recordOf(pkg string) string { return filepath.Join(records, filepath.Base(pkg)+".export") }

// forEachKeptPackage goes through those that users can import, and those that are recorded.
func forEachKeptPackage(ctx context.Context, do func(tool apiTool, pkg string) error) (failures error) {
	bin, err := os.MkdirTemp("", "rdmaconn-apidiff")
	if err != nil {
		return err
	}
	defer os.RemoveAll(bin)
	if err := (environment{"GOBIN=" + bin}).goTool(ctx, "install", apidiff); err != nil {
		return err
	}
	list, err := apiEnvironment.command(ctx, "go", "list", "-f", `{{if ne .Name "main"}}{{.ImportPath}}{{end}}`, allPackages).Output()
	if err != nil {
		return fmt.Errorf("go list: %w", err)
	}
	gone, _ := filepath.Glob(recordOf("*")) // the pattern is valid
	for path := range strings.FieldsSeq(string(list)) {
		pkg := strings.TrimPrefix(path, module+"/")
		if pkg == aliased || !strings.Contains(path, "/internal/") && !strings.HasPrefix(pkg, "integration") {
			gone = slices.DeleteFunc(gone, func(record string) bool { return record == recordOf(pkg) })
			failures = errors.Join(failures, do(apiTool(filepath.Join(bin, "apidiff")), pkg))
		}
	}
	if len(gone) > 0 {
		failures = errors.Join(failures, fmt.Errorf("these recorded packages are gone: %v", gone))
	}
	return failures
}

// changes returns apidiff's report, of all changes unless flags say otherwise.
func (tool apiTool) changes(ctx context.Context, pkg string, flags ...string) (string, error) {
	args := append(flags, "-allow-internal", recordOf(pkg), module+"/"+pkg)
	output, err := apiEnvironment.command(ctx, string(tool), args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("apidiff %s: %w\n%s", pkg, err, output)
	}
	var report strings.Builder
	offered := regexp.MustCompile(`^- \(?\*?` + aliasedTypes)
	for line := range strings.Lines(string(output)) {
		if pkg != aliased || offered.MatchString(line) {
			report.WriteString(line)
		}
	}
	return report.String(), nil
}

// checkAPI also fails for an addition, since one that is not recorded is not guarded.
func checkAPI(ctx context.Context) error {
	return forEachKeptPackage(ctx, func(tool apiTool, pkg string) error {
		report, err := tool.changes(ctx, pkg)
		if err == nil && report != "" {
			err = fmt.Errorf("the API of %s is not as recorded; if the changes are compatible, run with -record-api\n%s", pkg, report)
		}
		return err
	})
}

// recordAPI refuses a change that would break programs, unless the changelog names it.
func recordAPI(ctx context.Context) error {
	changelog, err := os.ReadFile("CHANGELOG.md")
	if err != nil {
		return err
	}
	return forEachKeptPackage(ctx, func(tool apiTool, pkg string) error {
		if _, err := os.Stat(recordOf(pkg)); err == nil {
			report, err := tool.changes(ctx, pkg, "-incompatible")
			if report = unannounced(pkg, report, string(changelog)); err != nil || report != "" {
				return errors.Join(err, fmt.Errorf("%s has changed in a way that would break programs, and that CHANGELOG.md does not name:\n%s", pkg, report))
			}
		}
		return quietly(apiEnvironment.command(ctx, string(tool), "-w", recordOf(pkg), module+"/"+pkg))
	})
}

// unannounced returns the breaks that the changelog does not name. It takes
// apidiff's lines, such as "- (*QP).Close: removed".
func unannounced(pkg, report, changelog string) string {
	if pkg == aliased {
		pkg = "verbs"
	}
	var rest strings.Builder
	for line := range strings.Lines(report) {
		name, change, _ := strings.Cut(strings.TrimSpace(strings.TrimPrefix(line, "- ")), ": ")
		if !names(changelog, pkg, name) && !onlyMoved(change) {
			rest.WriteString(line)
		}
	}
	return rest.String()
}

// names looks for `verbs.QP.Close`, or `QP.Close`. A name with no dot needs its
// package, since a word such as `Listen` is in the changelog for other reasons.
func names(changelog, pkg, name string) bool {
	name = strings.NewReplacer("(*", "", ")", "").Replace(name)
	return strings.Contains(changelog, "`"+pkg+"."+name+"`") ||
		strings.Contains(name, ".") && strings.Contains(changelog, "`"+name+"`")
}

var internalFolders = regexp.MustCompile(regexp.QuoteMeta(module) + `/internal/(\w+/)*`)

// onlyMoved recognizes a type whose internal package is in another folder now. No
// program can tell, since none can spell that path.
func onlyMoved(change string) bool {
	types, changed := strings.CutPrefix(internalFolders.ReplaceAllString(change, ""), "changed from ")
	before, after, _ := strings.Cut(types, " to ")
	return changed && before == after
}
