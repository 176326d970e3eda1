// Package bridge tests package ibverbs with the vendors' unmodified providers, on a fake kernel.
//
// The test binary runs itself again with a fake sysfs and with testdata/preload.c, which
// turns libibverbs's system calls into calls of a kernel in Go. That collects garbage during
// commands, while the provider holds the verb's arguments, and overwrites what it frees.
// To have checkptr as well, use -race, or -d=checkptr in the -gcflags of package ibverbs.
//
// This shows what the providers write and accept. The kernel's replies and the adapters'
// completions are ours, so it says nothing of what an adapter does.
// The tests need Linux on amd64, a C compiler, and Debian's libibverbs-dev and
// ibverbs-providers.
package bridge
