package shm

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// checkSystem refuses a process that cannot tell its own user from strangers: the kernel
// shows all who are not mapped into a user namespace as one, the overflow user.
func checkSystem() error {
	if user := os.Geteuid(); user == overflowUser() && !allUsersMapped() {
		return fmt.Errorf("%w: this process is user %d, as every user outside its user namespace seems to be", syscall.EACCES, user)
	}
	return nil
}

var overflowUser = sync.OnceValue(func() int {
	const usual = 65534
	setting, _ := os.ReadFile("/proc/sys/kernel/overflowuid")
	if user, err := strconv.Atoi(strings.TrimSpace(string(setting))); err == nil {
		return user
	}
	return usual
})

func allUsersMapped() bool {
	mapping, _ := os.ReadFile("/proc/self/uid_map")
	return slices.Equal(strings.Fields(string(mapping)), []string{"0", "0", "4294967295"})
}
