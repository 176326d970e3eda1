//go:build !linux

package poller

import "runtime"

func yieldCPU() { runtime.Gosched() }
