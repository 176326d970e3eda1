package driver

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

func TestPreferenceAsPeopleTypeIt(t *testing.T) {
	for setting, want := range map[string]Preference{
		"": OwnFirst, `""`: OwnFirst, "Auto": OwnFirst, " ALL,": BridgeFirst, `"all"`: BridgeFirst, "only\r": BridgeOnly, "0": OwnOnly, "Off": OwnOnly,
	} {
		t.Setenv(PreferenceVariable, setting)
		got, err := PreferenceInEnvironment()
		require.NoError(t, err)
		assert.Equal(t, want, got, setting)
	}
	t.Setenv(PreferenceVariable, "1")
	_, err := Candidates(uverbs.DeviceInfo{})
	require.EqualError(t, err, `RCONN_IBVERBS is "1"; it must be auto, all, only or off`)
}

func TestCandidates(t *testing.T) {
	Register(Backend{Name: "own", Driver: uverbs.DriverRXE, Software: true})
	t.Cleanup(func() { backends, bridge = nil, nil })
	known, emulated := uverbs.DeviceInfo{Driver: uverbs.DriverRXE, Real: true}, uverbs.DeviceInfo{Driver: uverbs.DriverRXE}
	unknown, newer := uverbs.DeviceInfo{Driver: uverbs.DriverIRDMA, Real: true}, uverbs.DeviceInfo{Driver: uverbs.DriverRXE, ABI: 9, Real: true}
	names := func(p Preference, device uverbs.DeviceInfo) (names []string) {
		t.Setenv(PreferenceVariable, string(p))
		found, err := Candidates(device)
		if len(found) == 0 {
			require.ErrorIs(t, err, ErrNoBackend)
		}
		for _, backend := range found {
			assert.Equal(t, device.Driver == uverbs.DriverRXE, backend.Software)
			names = append(names, backend.Name)
		}
		return names
	}

	assert.Equal(t, []string{"own"}, names(BridgeFirst, known))
	assert.Empty(t, names(BridgeOnly, known))
	assert.Empty(t, names(OwnFirst, unknown))

	RegisterBridge(nil, "")
	assert.Equal(t, []string{"own", "ibverbs"}, names(OwnFirst, known))
	assert.Equal(t, []string{"ibverbs", "own"}, names(BridgeFirst, known))
	assert.Equal(t, []string{"ibverbs"}, names(BridgeOnly, known))
	assert.Equal(t, []string{"own"}, names(OwnOnly, known))
	assert.Equal(t, []string{"ibverbs"}, names(OwnFirst, unknown))
	assert.Equal(t, []string{"ibverbs"}, names(OwnFirst, newer))
	assert.Empty(t, names(OwnOnly, unknown))
	assert.Equal(t, []string{"own"}, names(BridgeOnly, emulated), "libibverbs cannot see it")
}
