package qpstream

import "github.com/rdmaconn/rdmaconn/verbs"

// A request's ID holds its stream's serial in the upper half. Below that is
// receiveBit, or a send's ordinal. Completions are routed by ID alone, since a
// failed one says little else and QP numbers are reused.
const receiveBit = 1 << 16

// serial names a stream within its queue.
type serial uint32

// ordinal counts a stream's send requests, and wraps.
type ordinal uint16

func receiveID(s serial) verbs.RequestID         { return verbs.RequestID(s)<<32 | receiveBit }
func sendID(s serial, o ordinal) verbs.RequestID { return verbs.RequestID(s)<<32 | verbs.RequestID(o) }

func serialOf(id verbs.RequestID) serial { return serial(id >> 32) }
func isReceive(id verbs.RequestID) bool  { return id&receiveBit != 0 }
