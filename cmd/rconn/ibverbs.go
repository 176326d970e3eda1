//go:build cgo || ibverbs

package main

// With cgo the command is linked dynamically anyway. Without it, the command stays static,
// and so runs in any container, unless the tag asks for the bridge.
import _ "github.com/rdmaconn/rdmaconn/ibverbs"
