// Package integration tests the library as an outsider uses it.
//
// Tests whose names start with TestKernel need a real kernel with Soft-RoCE, and
// librdmacm's programs as peers. `go run ./integration/check` runs them in a
// guest; anywhere else they are left out.
package integration
