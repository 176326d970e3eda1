// Package qlnxr emulates a QLogic FastLinQ adapter, with the part of Linux's
// qedr driver that is its own.
//
// It shares no code with the back end of the same name, so that one mistake
// cannot be made twice over. Where the adapter's behaviour is not documented, it
// takes the reading that is harder on a driver.
package qlnxr

import (
	"encoding/binary"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

var le = binary.LittleEndian

// The adapter's limits.
const (
	maxDepth     = 0x7fff
	maxSegments  = 4
	maxCQEntries = 0x7fff80
	// maxInline is what adapters have been seen to grant. The descriptor format
	// would allow twice as much.
	maxInline      = 128
	sendElements   = 18
	defaultWindows = 64
)

// A Config describes an adapter.
type Config struct {
	// Windows is how many contexts can be open at once. Zero means 64.
	Windows int
	// LoseDoorbells drops every doorbell of a send queue or a CQ, as an overflow
	// of the doorbell queue does, and then recovers it from its copy.
	LoseDoorbells bool
	// IWARP gives the adapter its other personality.
	IWARP bool
}

type adapter struct {
	Config
	windowsInUse int
}

// New returns an adapter with the zero Config.
func New() emulator.Family { return Config{}.New() }

// New returns an adapter.
func (c Config) New() emulator.Family {
	if c.Windows == 0 {
		c.Windows = defaultWindows
	}
	return &adapter{Config: c}
}

func (a *adapter) Model() emulator.Model {
	return emulator.Model{
		Name: "qedr0", Driver: uverbs.DriverQEDR, ABI: 8, Links: emulator.EthernetOnly, PinFailure: syscall.EFAULT,
		QueueDepth: maxDepth, Segments: maxSegments, CQEntries: maxCQEntries, Inline: maxInline, IWARP: a.IWARP,
	}
}

func (a *adapter) Open(private uverbs.Private) (emulator.Context, error) {
	request, err := emulator.DriverRequest(private, 8, 8)
	if len(private.Request) == 0 { // old providers send none
		request = make([]byte, 8)
	} else if err != nil {
		return nil, err
	}
	if a.windowsInUse == a.Windows {
		return nil, syscall.EINVAL
	}
	a.windowsInUse++
	flags := le.Uint32(request)
	c := &context{
		adapter:      a,
		alwaysAck:    flags&1 != 0,
		recovers:     flags&2 != 0,
		recoveryKey:  windowSize,
		recoveryPage: map[uint64][]byte{},
		cqs:          map[uint16]*cq{},
		qps:          map[uint16]*qp{},
	}

	reply := make([]byte, 56) // the window's key, which comes first, is 0
	for i, limit := range []uint32{
		windowSize, maxDepth, maxDepth, maxDepth, sendElements, maxSegments, maxSegments, maxCQEntries,
	} {
		le.PutUint32(reply[8+4*i:], limit)
	}
	reply[40] = 0b1011 // EDPM, legacy DPM, and EDPM's newer mode
	if a.IWARP {
		reply[40] = 0b100 // legacy DPM
	}
	reply[41] = 1
	le.PutUint16(reply[42:], 1)
	if wantsSizes := flags&4 != 0; wantsSizes {
		reply[40] |= 0b10000
		le.PutUint16(reply[44:], maxLegacyPush)
		reply[46] = 64
		le.PutUint16(reply[48:], 256)
	}
	copy(private.Response, reply)
	return c, nil
}
