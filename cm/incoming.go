package cm

import (
	"context"
	"errors"

	"github.com/rdmaconn/rdmaconn/internal/device/iwcm"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// An Incoming is the end that was dialled. Accept or Reject it, and Close it
// either way.
type Incoming struct {
	Conn
	privateData []byte
	accepted    bool
}

var errAccepted = errors.New("the request has been accepted; only Close takes that back")

// PrivateData returns what the peer gave to Connect, padded with zeros except on iWARP.
func (in *Incoming) PrivateData() []byte { return in.privateData }

// Accept answers the request, and waits until the peer has confirmed. Messages
// can arrive before it returns. On iWARP nothing is confirmed, and this end should
// send only after it has received: see ErrGarbledReply. On RoCE it gives ErrFalseAddress unless
// RemoteAddr is where the connection leads.
func (in *Incoming) Accept(ctx context.Context, privateData []byte) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	request := uverbs.CMAcceptRequest{ID: in.id.number, UID: uint64(in.id.uid)}
	if request.ConnParam, err = in.connParam(privateData, MaxAcceptData); err != nil {
		return err
	}
	if in.iwarp != nil {
		err = iwcm.Established(in.qp, in.reads.issued)
	} else {
		err = in.activate(ctx)
	}
	if err != nil {
		return err
	}
	if err := in.step(ctx, "accept", uverbs.CMAccept, uverbs.Bytes(&request), nil); err != nil {
		return err
	}
	in.accepted = true
	_, err = in.id.await(ctx, uverbs.CMEstablished)
	if errors.Is(err, ErrDisconnected) {
		// Only a peer that had the connection can disconnect. Its confirmation
		// was lost or overtaken, and what it sent in between must not be.
		return nil
	}
	return err
}

// Reject turns the request down, and tells the peer why. It is an error once Accept
// has sent its answer.
func (in *Incoming) Reject(privateData []byte) error {
	if in.accepted {
		// The kernel would do it, but go on waiting for that answer to be confirmed,
		// and Close would sleep for the 69 s that this takes to time out.
		return errAccepted
	}
	if err := checkPrivateData(privateData, MaxRejectData); err != nil {
		return err
	}
	request := uverbs.CMRejectRequest{ID: in.id.number}
	request.PrivateDataLen = uint8(copy(request.PrivateData[:], privateData))
	return in.id.command(context.Background(), "reject", uverbs.CMReject, uverbs.Bytes(&request), nil)
}
