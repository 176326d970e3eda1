// Package abitest compares Go structs and constants with the kernel's headers.
// It states each size, offset and value as a C assertion and has the C compiler
// judge them.
package abitest

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// ABI is all that one package believes about the kernel.
type ABI struct {
	Headers []string
	Structs []Struct
	// Fragments names the Go structs that have no C twin and are compared where
	// they are embedded.
	Fragments []string
	// Constants maps C expressions to our values for them.
	Constants map[string]uint64
}

// Struct pairs a Go struct with a C struct. A field's C name is its `c` tag, or
// else its own name in snake case. Blank fields are not compared.
type Struct struct {
	goType reflect.Type
	cName  string
	names  map[string]string
	start  bool
}

// Is says that T has the layout of the C struct of the given name.
func Is[T any](cName string) Struct {
	return Struct{goType: reflect.TypeFor[T](), cName: cName, names: map[string]string{}}
}

// Starts says that the C struct begins with T's fields, and may have more.
func Starts[T any](cName string) Struct {
	s := Is[T](cName)
	s.start = true
	return s
}

// Naming gives a field's C name, for a Go struct that serves several C structs.
func (s Struct) Naming(field, cField string) Struct {
	s.names[field] = cField
	return s
}

// Check fails the test if the headers disagree with abi, or if the package
// under test has a struct with a HostLayout field that abi leaves out.
func Check(t *testing.T, abi ABI) {
	listed := slices.Clone(abi.Fragments)
	for _, s := range abi.Structs {
		listed = append(listed, s.goType.Name())
	}
	assert.Subset(t, listed, hostLayoutStructs(t), "a kernel struct is not compared with its header")
	assert.Empty(t, abi.complaints(t))
}

// complaints returns what the C compiler has against the ABI.
func (abi ABI) complaints(t *testing.T) string {
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" && runtime.GOARCH != "arm64" {
		t.Skip("left out: these layouts are used only on Linux, on amd64 and arm64")
	}
	var source strings.Builder
	for _, header := range append([]string{"stddef.h", "sys/ioctl.h"}, abi.Headers...) {
		fmt.Fprintf(&source, "#include <%s>\n", header)
	}
	if complaints := compile(source.String()); complaints != "" {
		t.Skipf("left out: the comparison needs a C compiler and the kernel's headers: %s", complaints)
	}

	expect := func(expression string, value uint64) {
		fmt.Fprintf(&source, "_Static_assert((%[1]s) == %[2]dULL, \"Go has %[1]s = %[2]d\");\n", expression, value)
	}
	for _, s := range abi.Structs {
		if !s.start {
			expect("sizeof(struct "+s.cName+")", uint64(s.goType.Size()))
		}
		s.expectFields(expect, s.goType, 0)
	}
	for expression, value := range abi.Constants {
		expect(expression, value)
	}
	return compile(source.String())
}

func (s Struct) expectFields(expect func(string, uint64), goType reflect.Type, base uintptr) {
	for field := range goType.Fields() {
		switch {
		case field.Name == "_":
		case field.Anonymous:
			s.expectFields(expect, field.Type, base+field.Offset)
		default:
			name := s.cField(field)
			expect(fmt.Sprintf("offsetof(struct %s, %s)", s.cName, name), uint64(base+field.Offset))
			expect(fmt.Sprintf("sizeof(((struct %s *)0)->%s)", s.cName, name), uint64(field.Type.Size()))
		}
	}
}

var (
	afterAcronym = regexp.MustCompile(`([A-Z])([A-Z][a-z])`)
	afterWord    = regexp.MustCompile(`([a-z0-9])([A-Z])`)
)

func (s Struct) cField(field reflect.StructField) string {
	if name, ok := s.names[field.Name]; ok {
		return name
	}
	if name, ok := field.Tag.Lookup("c"); ok {
		return name
	}
	name := afterAcronym.ReplaceAllString(field.Name, "${1}_$2")
	return strings.ToLower(afterWord.ReplaceAllString(name, "${1}_$2"))
}

func compile(source string) (complaints string) {
	cc := exec.Command("cc", "-fsyntax-only", "-xc", "-")
	cc.Stdin = strings.NewReader(source)
	if out, err := cc.CombinedOutput(); err != nil {
		return fmt.Sprintf("%v\n%s", err, out)
	}
	return ""
}

// hostLayoutStructs names the kernel structs that the package under test declares.
func hostLayoutStructs(t *testing.T) (names []string) {
	paths, err := filepath.Glob("*.go")
	require.NoError(t, err)
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		require.NoError(t, err)

		var declared string
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.TypeSpec:
				declared = node.Name.Name
			case *ast.SelectorExpr:
				if node.Sel.Name == "HostLayout" {
					names = append(names, declared)
				}
			}
		}
	}
	return names
}
