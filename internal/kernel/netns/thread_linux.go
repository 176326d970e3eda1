package netns

import (
	"os"

	"golang.org/x/sys/unix"
)

// thisThread is for a goroutine that is locked to its thread.
func thisThread() thread {
	path, _ := os.Readlink("/proc/thread-self")
	return thread{path: path, main: unix.Gettid() == unix.Getpid(), namespace: thisNamespace()}
}

func thisNamespace() identity {
	id, _ := os.Readlink("/proc/thread-self/ns/net")
	return identity(id)
}

func enterNamespaceOf(other thread) error {
	file, err := os.Open("/proc/" + other.path + "/ns/net")
	if err != nil {
		return err
	}
	defer file.Close()
	return os.NewSyscallError("setns", unix.Setns(int(file.Fd()), unix.CLONE_NEWNET))
}
