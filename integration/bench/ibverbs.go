//go:build linux && ibverbs

package main

import _ "github.com/rdmaconn/rdmaconn/ibverbs" // for the workers of a carrier with Bridge
