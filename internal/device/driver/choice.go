package driver

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// BridgeName is the Name of the back end that calls libibverbs.
const BridgeName = "ibverbs"

// Errors with which the bridge refuses a device.
var (
	ErrNoLibrary  = errors.New("libibverbs cannot be loaded")
	ErrOldLibrary = errors.New("libibverbs is too old")
	ErrNoProvider = errors.New("libibverbs has no provider")
	ErrProvider   = errors.New("the provider could not open the device")
)

// bridge is written only while packages are initialized.
var bridge *Backend

// RegisterBridge adds the back end for all families. Call it only from an init function.
func RegisterBridge(open func(OpenRequest) (Context, error), checkedAgainst string) {
	bridge = &Backend{Name: BridgeName, CheckedAgainst: checkedAgainst, openBridge: open}
}

// PreferenceVariable names the environment variable that holds the Preference.
const PreferenceVariable = "RCONN_IBVERBS"

// A Preference says which devices the bridge drives.
type Preference string

// The preferences.
const (
	// OwnFirst leaves it those that no back end of ours can drive.
	OwnFirst Preference = "auto"
	// BridgeFirst leaves our back ends those that it cannot drive.
	BridgeFirst Preference = "all"
	BridgeOnly  Preference = "only"
	OwnOnly     Preference = "off"
)

// PreferenceInEnvironment reads that variable. An env file, unlike a shell, leaves quotes in it.
func PreferenceInEnvironment() (Preference, error) {
	setting := os.Getenv(PreferenceVariable)
	switch p := Preference(strings.ToLower(strings.Trim(setting, "\"' \t\r\n,;"))); p {
	case OwnFirst, BridgeFirst, BridgeOnly, OwnOnly:
		return p, nil
	case "":
		return OwnFirst, nil
	case "0", "false", "no", "none":
		return OwnOnly, nil
	}
	return "", fmt.Errorf("%s is %q; it must be auto, all, only or off", PreferenceVariable, setting)
}

// Candidates returns the back ends to try on a device, in order, or why there is none.
func Candidates(device uverbs.DeviceInfo) ([]Backend, error) {
	preference, err := PreferenceInEnvironment()
	if err != nil {
		return nil, err
	}
	own, noOwn := Match(device)
	switch {
	case device.Real && bridge == nil && preference == BridgeOnly:
		return nil, fmt.Errorf("%w: %s is %s, but the program does not import package ibverbs", ErrNoBackend, PreferenceVariable, preference)
	case !device.Real || bridge == nil || preference == OwnOnly:
		if noOwn != nil {
			return nil, noOwn
		}
		return []Backend{own}, nil
	}
	bridged := *bridge
	bridged.Software = slices.ContainsFunc(backends, func(b Backend) bool { return b.Driver == device.Driver && b.Software })
	switch {
	case noOwn != nil || preference == BridgeOnly:
		return []Backend{bridged}, nil
	case preference == BridgeFirst:
		return []Backend{bridged, own}, nil
	}
	return []Backend{own, bridged}, nil
}
