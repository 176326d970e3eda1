package integration

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/tools/go/packages"
)

// snippetImports and snippetScope are what the docs' snippets take as given.
const (
	snippetImports = `package snippets
import (
	"context"; "crypto/tls"; "database/sql"; "errors"; "flag"; "fmt"; "io"; "log"; "log/slog"
	"net"; "net/http"; "net/netip"; "net/url"; "os"; "os/exec"; "syscall"; "time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc"
	grpccredentials "google.golang.org/grpc/credentials"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/rconndebug"
	"github.com/rdmaconn/rdmaconn/rconnprom"
	"github.com/rdmaconn/rdmaconn/rconntest"
)
`
	snippetScope = `var (
	ctx context.Context
	err error
	fabric *rconntest.Fabric
	address, dsn string
	header, body []byte
	conn net.Conn
	l net.Listener
	handler http.Handler
	server *http.Server
	serverConfig, clientConfig *tls.Config
	credentials grpccredentials.TransportCredentials
)
`
)

// parameters has what a page takes as given beyond that.
var parameters = map[string]string{
	"docs/reference/rconntest.md": "client, server *rconntest.Host",
	"docs/reference/rsockets.md":  "conn *rconn.Conn, ready, done, block []byte, use func([]byte)",
}

var (
	goSnippet = regexp.MustCompile("(?ms)^ *```go\n(.*?)^ *```")
	// A snippet stops where it has made its point.
	leftUnused = regexp.MustCompile(`declared and not used|imported (as \w+ )?and not used`)
)

// snippetsOf returns a Go file for each of a page's, whose positions are the page's own.
func snippetsOf(name, page string) (files []string) {
	for _, at := range goSnippet.FindAllStringSubmatchIndex(page, -1) {
		code := fmt.Sprintf("\n//line %s:%d\n%s", name, 1+strings.Count(page[:at[2]], "\n"), page[at[2]:at[3]])
		if strings.HasPrefix(page[at[2]:], "import") {
			files = append(files, "package snippets"+code)
		} else {
			files = append(files, snippetImports+"func _("+parameters[name]+") {"+code+"}\n")
		}
	}
	return files
}

func TestEachSnippetInTheDocsCompiles(t *testing.T) {
	const broken = "broken.md"
	files := append(snippetsOf(broken, "```go\nrconn.Dial(address)\n```"), snippetImports+snippetScope)
	repository := os.DirFS("..")
	require.NoError(t, fs.WalkDir(repository, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(name) != ".md" {
			return err
		}
		page, err := fs.ReadFile(repository, name)
		files = append(files, snippetsOf(name, string(page))...)
		return err
	}))
	require.Greater(t, len(files), 20)

	directory, err := filepath.Abs("snippets")
	require.NoError(t, err)
	config := &packages.Config{Mode: packages.LoadSyntax, Overlay: map[string][]byte{}, Env: append(os.Environ(), "CGO_ENABLED=0")}
	for i, file := range files {
		config.Overlay[filepath.Join(directory, fmt.Sprint(i, ".go"))] = []byte(file)
	}
	loaded, err := packages.Load(config, "./snippets")
	require.NoError(t, err)
	require.Len(t, loaded, 1)
	var faults []string
	for _, fault := range loaded[0].Errors {
		if !leftUnused.MatchString(fault.Msg) {
			faults = append(faults, fault.Error())
		}
	}
	if assert.Len(t, faults, 1, strings.Join(faults, "\n")) {
		assert.Contains(t, faults[0], broken+":2")
	}
}
