package doctor

import (
	"errors"
	"fmt"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// BridgeImport is the line that gives a program the bridge to libibverbs.
const BridgeImport = `import _ "github.com/rdmaconn/rdmaconn/ibverbs"`

var importBridge = Cure{
	Advice:     "add " + BridgeImport + " to the program; the command's tag does that for rconn",
	Shell:      "go install -tags ibverbs github.com/rdmaconn/rdmaconn/cmd/rconn@latest",
	Systemd:    "no setting of the unit helps; build the program again",
	Docker:     "build the program again, on an image that has glibc",
	Kubernetes: "build the program again, on an image that has glibc",
}

func installProviders(cause fallback.Cause) Cure {
	const install = "apt-get install --yes libibverbs1 ibverbs-providers"
	return Cure{
		Advice: cause.Advice(), Shell: "sudo " + install,
		Systemd:    "no setting of the unit helps; run the shell's command on the host",
		Docker:     "in the Dockerfile: RUN apt-get update && " + install,
		Kubernetes: "in the image's Dockerfile: RUN apt-get update && " + install,
	}
}

// whyNotDriven explains why a back end could not open a device.
func whyNotDriven(device string, err error) Problem {
	problem := Problem{Text: err.Error()}
	switch {
	case errors.Is(err, verbs.ErrNoBackend):
		problem.Cause, problem.Cure = NoBackend, importBridge
		if preference, _ := driver.PreferenceInEnvironment(); preference == driver.OwnOnly {
			problem.Cure = setVariable("let libibverbs drive it", driver.PreferenceVariable, string(driver.OwnFirst))
		}
	case errors.Is(err, verbs.ErrNoLibrary), errors.Is(err, verbs.ErrOldLibrary):
		problem.Cause, problem.Cure = NoLibibverbs, installProviders(fallback.NoLibibverbs)
	case errors.Is(err, verbs.ErrNoProvider):
		problem.Cause, problem.Cure = NoProvider, installProviders(fallback.NoProvider)
	case errors.Is(err, verbs.ErrProvider):
		problem.Cause, problem.Cure = ProviderFailed, lookInto(fallback.ProviderFailed.Advice(), "ibv_devinfo -d "+quote(device))
	case errors.Is(err, verbs.ErrMemlock):
		problem.Cause, problem.Cure = Memlock, raiseMemlock
	default:
		return failure(err)
	}
	return problem
}

// checkPreference warns if a device works, but not through the bridge that was asked for.
func checkPreference(machine verbs.Host, info uverbs.DeviceInfo, first driver.Backend, driving string) []Problem {
	if preference, _ := driver.PreferenceInEnvironment(); preference != driver.BridgeFirst || driving == driver.BridgeName || !info.Real {
		return nil
	}
	why := fmt.Errorf("%w: this build of rconn lacks package ibverbs", verbs.ErrNoBackend)
	if first.Name == driver.BridgeName {
		var context driver.Context
		if context, why = first.OpenContext(uverbs.Host(machine).Kernel(), info, nil); why == nil {
			_, why = context.QueryDevice()
			why = errors.Join(why, context.Close())
		}
	}
	if why == nil {
		return nil
	}
	return []Problem{whyNotDriven(info.Name, fmt.Errorf("%s prefers libibverbs, but %s drives %s: %w", driver.PreferenceVariable, driving, info.Name, why))}
}
