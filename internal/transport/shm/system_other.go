//go:build !linux

package shm

import (
	"errors"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"
)

var errUnsupported = errors.New("the shm transport needs Linux")

// checkSystem stops Dial and Listen before they reach any of the rest.
func checkSystem() error { return errUnsupported }

func createSegment(int) (*os.File, error)   { return nil, errUnsupported }
func mapFile(*os.File, int) ([]byte, error) { return nil, errUnsupported }
func unmap([]byte) error                    { return errUnsupported }
func addressSpaceLimit() uint64             { return 0 }

func peerUser(syscall.RawConn) (int, error)              { return 0, errUnsupported }
func sendDoorbell(uintptr)                               {}
func sendWithFile(*net.UnixConn, []byte, *os.File) error { return errUnsupported }

func sleepOn(*atomic.Uint32, uint32, time.Duration) bool { return false }
func wakeSleeper(*atomic.Uint32)                         {}

func receiveWithFile(*net.UnixConn, int) ([]byte, *os.File, error) { return nil, nil, errUnsupported }
