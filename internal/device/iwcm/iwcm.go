// Package iwcm lets package cm tell a verbs.QP that it is connected, with no method
// that users could call.
//
// On iWARP the kernel's iw_cm moves a queue pair during the handshake, in place of
// ReadyToReceive and ReadyToSend. Only cm sees that happen.
package iwcm

// A Handler is embedded in a queue pair, which makes that a QP.
type Handler struct{ established func(reads uint8) error }

// NewHandler returns one that passes the calls of Established on.
func NewHandler(established func(reads uint8) error) Handler { return Handler{established} }

func (h Handler) handler() Handler { return h }

// A QP is a *verbs.QP.
type QP interface{ handler() Handler }

// Established lets qp send. The peer has agreed to serve so many reads at a time.
func Established(qp QP, reads uint8) error { return qp.handler().established(reads) }
