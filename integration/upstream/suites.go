package main

import (
	"regexp"
	"strings"

	"github.com/rdmaconn/rdmaconn/rconn"
)

// A suite is the tests of one package of other people's.
type suite struct {
	name string
	// path is the package's import path.
	path string
	// additions are files of our testdata that join the package, beside suite.go.
	additions []string
	// edits let a test apply that asks for a *net.TCPConn only for its methods, or that counts a device's goroutines.
	edits []edit
	// files is the package whose directory the tests read, and filesAt where they look for it.
	files, filesAt string
	exceptions     []exception
}

func (s suite) String() string { return s.name }

// An edit replaces some text throughout a file.
type edit struct{ file, old, new string }

// An exception is a test that cannot apply, with its subtests. Only the control runs it.
type exception struct {
	test   string
	on     rconn.Transport // or on all
	reason string
}

const (
	grpcModule         = "google.golang.org/grpc"
	resolvesToLoopback = "its own resolver gives the dialler 127.0.0.1, which takes no RDMA"
)

var suites = []suite{
	{
		name: "http", path: "net/http", files: "net/http", additions: []string{"http.go"},
		edits: []edit{
			{"main_test.go", `stack == ""`, `stack == "" || isOfDevice(stack)`},
			{"serve_test.go", "*net.TCPConn", "net.TCPStream"},
			{"transport_test.go", "*net.TCPConn", "net.TCPStream"},
			{"transport_test.go", ".TCPConn", ".TCPStream"}, // an embedded field
		},
		exceptions: []exception{
			{test: "TestLinuxSendfile", reason: "it asserts a *net.TCPListener, to watch for sendfile(2)"},
			{test: "TestTransportEventTrace", on: rconn.RDMA, reason: resolvesToLoopback},
			{test: "TestTransportEventTrace_NoHooks", on: rconn.RDMA, reason: resolvesToLoopback},
			{test: "TestTransportIDNA", on: rconn.RDMA, reason: resolvesToLoopback},
			{test: "TestTransportMaxIdleConns", on: rconn.RDMA, reason: resolvesToLoopback},
		},
	},
	{
		name: "httputil", path: "net/http/httputil", files: "net/http/httputil",
		edits: []edit{
			{"reverseproxy_test.go", "*net.TCPConn", "net.TCPStream"},
			{"reverseproxy_test.go", "net.DialTCP(", "net.DialTCPStream("},
		},
	},
	{
		name: "grpc", path: grpcModule + "/test", additions: []string{"grpc.go"},
		// That package goes by the name of its source file, which -trimpath makes relative.
		files: grpcModule + "/testdata", filesAt: grpcModule + "/testdata",
		exceptions: []exception{
			{test: "Test/GoAwayStreamIDSmallerThanCreatedStreams", reason: "it never closes its listener, and ours has goroutines that the leak check finds"},
		},
	},
}

func (s suite) exceptionsOn(transport rconn.Transport) (list []exception) {
	for _, e := range s.exceptions {
		if e.on == "" || e.on == transport {
			list = append(list, e)
		}
	}
	return list
}

func (e exception) covers(test string) bool { return strings.HasPrefix(test+"/", e.test+"/") }

// pattern is for -test.skip.
func (e exception) pattern() string {
	return "^" + strings.ReplaceAll(regexp.QuoteMeta(e.test), "/", "$/^") + "$"
}
