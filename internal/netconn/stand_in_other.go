//go:build !unix

package netconn

import "errors"

// Pools peek only on Unix.
type standIn struct{}

func takeStandIn() (*standIn, error)                  { return nil, errors.ErrUnsupported }
func (*standIn) fd() uintptr                          { return 0 }
func (*standIn) show([]byte, func()) (int, error)     { return 0, errors.ErrUnsupported }
func (*standIn) end() error                           { return errors.ErrUnsupported }
func (*standIn) release()                             {}
func withUnconnectedSocket(bool, func(uintptr)) error { return errors.ErrUnsupported }
