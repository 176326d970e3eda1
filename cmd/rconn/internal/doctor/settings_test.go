package doctor

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/rconntest"
)

const transportsVariable = "RCONN_TRANSPORTS"

func TestASoundDeviceIsNotEnough(t *testing.T) {
	_, ctx := emulated(t, rconntest.MLX5)
	for setting, works := range map[string]bool{"": true, "rdma": true, "shm,rdma,quic": true, "tcp": false, "iwarp": false, "rdma,pigeon": false} {
		t.Setenv(transportsVariable, setting)
		host := withFiles(t, nil).Host(ctx)
		assert.Equal(t, works, host.Usable(), setting)
		assert.Equal(t, works, len(host.Problems) == 0, setting)
	}
}

func TestSettingsAreJudgedByTheDevices(t *testing.T) {
	roce := Device{Name: "rxe0", Driver: "rxe", Usable: true}
	siw := Device{Name: "siw0", Driver: "siw", IWARP: true, Usable: true}
	card := Device{Name: "qedr0", Driver: "qedr", IWARP: true, Usable: true}
	examine := func(setting string, devices []Device) Host {
		t.Setenv(transportsVariable, setting)
		host := Host{Devices: devices}
		host.checkSettings()
		return host
	}
	for _, c := range []struct {
		setting string
		devices []Device
		text    string
		warning bool
	}{
		{"pigeon", []Device{siw}, `unknown transport "pigeon"`, false},
		{"tcp", nil, "needs the transport rdma", false},
		{"", []Device{siw}, "siw0 needs the transport iwarp", false},
		{"", []Device{siw, {Name: "broken"}}, "siw0 needs the transport iwarp", false},
		{"iwarp,tcp", []Device{siw}, "no dial uses siw0", false},
		{"iwarp,tcp", []Device{siw, card}, "nothing can listen", true},
		{"tcp,rdma", []Device{siw, roce}, "dials take TCP", true},
		{"quic,rdma,tcp", []Device{roce}, "dials take QUIC", true},
	} {
		host := examine(c.setting, c.devices)
		require.Len(t, host.Problems, 1, c)
		problem := host.Problems[0]
		assert.Contains(t, problem.Text, c.text)
		assert.Equal(t, c.warning, problem.Warning, c)
		cured := problem.Cure.Shell[len("export "+transportsVariable+"="):]
		assert.Empty(t, examine(cured, c.devices).Problems, c)
	}

	both := examine("", []Device{roce, siw})
	require.Empty(t, both.Problems)
	for device, problems := range map[string]int{"rxe0": 0, "siw0": 1} {
		v := peerCheck{Peer: Peer{Route: Route{Device: device}}, host: both}
		assert.Len(t, v.checkSettings(), problems, "the route leaves through %s", device)
	}
}
