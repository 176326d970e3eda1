package qlnxr

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

func TestEDPMCarriesThePacketOfAnIdleQueuesFirstRequest(t *testing.T) {
	r := newRig(t, linuxKernel(), Options{EDPM: true})
	write := driver.SendRequest{
		Op: driver.OpWriteImmediate, Flags: driver.Signaled | driver.Solicited,
		Remote: remote, Immediate: 0xc1c2c3c4, Inline: []byte{1, 2, 3},
	}
	r.send(write, write)
	assert.Equal(t, []string{
		store(0, "2100 0100 440b1770 1122334455667788 a1a2a3a4 00000003 c1c2c3c4 010203 00"),
		store(0x210, "2100 0200"),
	}, r.takeStores())
	assertStarts(t, "c4c3c2c1 03000000 00000000 04 19 03 00", r.qp.send.memory)
}

func TestWhatIsPushed(t *testing.T) {
	both := Options{DPM: true, EDPM: true}
	inline := driver.SendRequest{Op: driver.OpWriteImmediate, Inline: make([]byte, maxInline)}
	plain := func(length uint32) driver.SendRequest {
		return driver.SendRequest{Op: driver.OpSend, Segments: []driver.Segment{{Length: length}}}
	}
	offering := func(change func(*contextResponse)) *scriptedKernel {
		k := linuxKernel()
		change(uverbs.View[contextResponse](k.replies[uverbs.CmdGetContext]))
		return k
	}
	for name, c := range map[string]struct {
		kernel  *scriptedKernel
		options driver.Option
		prepare func(*rig)
		request driver.SendRequest
		pushed  bool
	}{
		"the largest packet":     {linuxKernel(), both, nil, inline, true},
		"options by pointer":     {linuxKernel(), &both, nil, inline, true},
		"inline with only DPM":   {linuxKernel(), Options{DPM: true}, nil, inline, false},
		"a segment, only EDPM":   {linuxKernel(), Options{EDPM: true}, nil, plain(0), false},
		"8 KiB":                  {linuxKernel(), both, nil, plain(8192), true},
		"over 8 KiB":             {linuxKernel(), both, nil, plain(8193), false},
		"DPM on iWARP":           {iwarpKernel(), both, nil, plain(1), true},
		"EDPM on iWARP":          {iwarpKernel(), both, nil, driver.SendRequest{Inline: []byte{1}}, false},
		"EDPM to its own port":   {linuxKernel(), both, func(r *rig) { r.aim(r.qp, ownGID) }, inline, false},
		"during another's burst": {linuxKernel(), both, func(r *rig) { r.qp.device.pusher.mu.Lock() }, inline, false},
		"not offered":            {offering(func(r *contextResponse) { r.DPMFlags = offerSizes }), both, nil, inline, false},
		"over the kernel's size": {offering(func(r *contextResponse) { r.EnhancedLimit = 255 }), both, nil, inline, false},
		"another line size":      {offering(func(r *contextResponse) { r.BurstLine = 32 }), both, nil, inline, false},
		"no sizes stated":        {offering(func(r *contextResponse) { r.DPMFlags, r.LegacyLimit = offerRoCELegacy, 0 }), both, nil, plain(8192), true},
	} {
		r := newRig(t, c.kernel, c.options)
		if c.prepare != nil {
			c.prepare(r)
		}
		r.send(c.request)
		if stores := r.takeStores(); assert.Len(t, stores, 1, name) {
			assert.Equal(t, c.pushed, strings.HasPrefix(stores[0], "0x0:"), name)
		}
	}
}
