//go:build !linux

package qpstream

import "runtime"

func yieldCPU() { runtime.Gosched() }
