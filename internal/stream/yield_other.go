//go:build !linux

package stream

import "runtime"

func yieldCPU() { runtime.Gosched() }
