//go:build !linux

package integration

const canStopProcesses = false

func (p *process) stop() (resume func()) { panic("see canStopProcesses") }
