package verbs

import "github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"

// QPInfo is a queue pair as its device has it. What its type lacks, or what it
// has not been given yet, is zero. A device may round Reads up, and may advance
// the sequence numbers as packets pass. On RoCE the hop limit is the IP route's.
type QPInfo struct {
	State QPState
	Init  InitAttr
	Recv  RecvAttr
	Send  SendAttr

	Migration Migration
	// Alternate is zero if Migration is NoAlternate.
	Alternate AlternatePath
}

// State asks the device, which moves a queue pair to an error state by itself.
func (qp *QP) State() (QPState, error) {
	defer qp.lockCommands()()
	found, err := qp.query(0)
	return QPState(found.QPState), err
}

// Query asks the device for the state and the attributes.
func (qp *QP) Query() (QPInfo, error) {
	defer qp.lockCommands()()
	found, err := qp.query(qp.given)
	if err != nil {
		return QPInfo{}, err
	}
	// Drivers leave anything in the fields that do not apply.
	has := func(attributes uint32) bool { return qp.given&attributes != 0 }
	info := QPInfo{
		State: QPState(found.QPState),
		Init: InitAttr{
			Port:      onlyIf(has(uverbs.QPAttrPort), Port(found.PortNum)),
			PKeyIndex: onlyIf(has(uverbs.QPAttrPkeyIndex), found.PkeyIndex),
			Access:    onlyIf(has(uverbs.QPAttrAccessFlags), Access(found.QPAccessFlags)&(RemoteWrite|RemoteRead|RemoteAtomic)),
			QKey:      onlyIf(has(uverbs.QPAttrQKey), QKey(found.Qkey)),
		},
		Recv: onlyIf(has(peerAttrs), RecvAttr{
			Path: pathOf(found.Dest.Attr()), MTU: MTU(found.PathMTU), PeerQP: QPNumber(found.DestQPNum), PeerPSN: PSN(found.RQPSN),
			RNRTimer: onlyIf(has(uverbs.QPAttrMinRNRTimer), found.MinRNRTimer),
			Reads:    onlyIf(has(uverbs.QPAttrMaxDestRdAtomic), found.MaxDestRdAtomic),
		}),
		Send: SendAttr{
			PSN:        onlyIf(has(uverbs.QPAttrSQPSN), PSN(found.SQPSN)),
			AckTimeout: onlyIf(has(uverbs.QPAttrTimeout), found.Timeout),
			Retries:    onlyIf(has(uverbs.QPAttrRetryCnt), found.RetryCnt),
			RNRRetries: onlyIf(has(uverbs.QPAttrRNRRetry), found.RNRRetry),
			Reads:      onlyIf(has(uverbs.QPAttrMaxRdAtomic), found.MaxRdAtomic),
		},
		Migration: onlyIf(has(uverbs.QPAttrPathMigState), Migration(found.PathMigState)),
	}
	if info.Migration != NoAlternate {
		info.Alternate = AlternatePath{Path: pathOf(found.AltDest.Attr()), PKeyIndex: found.AltPkeyIndex, AckTimeout: found.AltTimeout}
	}
	return info, nil
}

// query needs commandMu.
func (qp *QP) query(attributes uint32) (uverbs.QueryQPResponse, error) {
	if qp.backend == nil {
		return uverbs.QueryQPResponse{}, ErrClosed
	}
	found, err := qp.device.context().QueryQP(qp.backend, attributes|uverbs.QPAttrState)
	return found, offered(err)
}

func onlyIf[T any](applies bool, value T) (zero T) {
	if applies {
		return value
	}
	return zero
}
