package quic

import "github.com/rdmaconn/rdmaconn/internal/trunk"

// A Stream is one connection.
type Stream struct{ *trunk.Stream }

// Close also sees off the answer to the peer's Close, which no kernel would send after an exit.
func (s Stream) Close() error {
	defer s.carrier().settle()
	return s.Stream.Close()
}

func (s Stream) carrier() *carrier { return s.Carrier().(*carrier) }
