package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/logging"
	"github.com/rdmaconn/rdmaconn/internal/transport"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// transport returns the one that uses the device.
func (d Device) transport() rconn.Transport {
	if d.IWARP {
		return rconn.IWARP
	}
	return rconn.RDMA
}

// checkSettings judges the list of transports that a program here gets, unless its
// Config has one of its own.
func (h *Host) checkSettings() {
	usable := slices.DeleteFunc(slices.Clone(h.Devices), func(d Device) bool { return !d.Usable })
	best := rconn.RDMA
	if len(usable) > 0 && !slices.ContainsFunc(usable, func(d Device) bool { return !d.IWARP }) {
		best = rconn.IWARP
	}

	_, err := transport.RsocketsInEnvironment()
	if err != nil {
		h.add(Problem{Cause: Settings, Text: "every dial and listen fails: " + err.Error(), Cure: setVariable(
			"set it to 0, or to 1 to allow C peers", transport.RsocketsVariable, "0")})
	}
	if _, err := driver.PreferenceInEnvironment(); err != nil {
		h.add(Problem{Cause: Settings, Text: "every dial and listen fails: " + err.Error(), Cure: setVariable(
			"set it to auto, or to all to prefer the vendors' providers", driver.PreferenceVariable, string(driver.OwnFirst))})
	}
	if _, err := logging.FromEnvironment(); err != nil {
		h.add(Problem{Cause: Settings, Text: "every dial and listen without a Logger fails: " + err.Error(), Cure: setVariable(
			"set it to a level, or to off", logging.Variable, "info")})
	}
	if h.Transports, err = (rconn.Config{}).EffectiveTransports(); err != nil {
		h.add(badSetting("every dial and listen fails: "+err.Error(), best))
		return
	}
	switch fork, err := (transport.Config[rconn.Transport]{}).Forks(); {
	case err != nil:
		h.add(Problem{Cause: Settings, Text: "every dial and listen fails: " + err.Error(), Cure: setVariable(
			"set it to 0, or to 1 for librspreload's fork mode", transport.RsocketsForkVariable, "0")})
	case fork && !slices.Equal(h.Transports, []rconn.Transport{rconn.RDMA}):
		h.add(Problem{Cause: Settings, Text: "every dial and listen fails: " + transport.RsocketsForkVariable + " needs rdma as the only transport",
			Cure: setVariable("list no other", "RCONN_TRANSPORTS", string(rconn.RDMA))})
	}
	var problems []Problem
	for _, device := range usable {
		problems = append(problems, h.whyUnused(device.transport(), device.Name, device.Driver)...)
	}
	switch {
	case len(usable) == 0 && !slices.Contains(h.Transports, rconn.IWARP):
		h.add(h.whyUnused(best, "a device", "")...) // it will matter once there is one
	case len(usable) == 0 || len(problems) < len(usable):
	default: // one is enough, and the mildest says whether any device can be used
		h.add(problems[max(0, slices.IndexFunc(problems, func(p Problem) bool { return p.Warning }))])
	}
}

// whyUnused returns at most one problem. It is a warning if the list keeps only
// dials, or only listeners, off the device.
func (h Host) whyUnused(needed rconn.Transport, device, driver string) []Problem {
	at, list := slices.Index(h.Transports, needed), join(h.Transports)
	var text string
	warning := true
	switch besideTCP := needed == rconn.IWARP && slices.Contains(h.Transports, rconn.TCP); {
	case at < 0:
		text, warning = fmt.Sprintf("%s needs the transport %s, and the list is %s", device, needed, list), false
	case besideTCP && driver == "siw":
		text, warning = fmt.Sprintf("with both iwarp and tcp in the list %s, nothing can listen, and no dial uses %s", list, device), false
	case besideTCP:
		text = fmt.Sprintf("with both iwarp and tcp in the list %s, nothing can listen", list)
	case slices.Contains(h.Transports[:at], rconn.TCP):
		text = fmt.Sprintf("tcp comes before %s in the list %s, so dials take TCP", needed, list)
	case slices.Contains(h.Transports[:at], rconn.QUIC):
		text = fmt.Sprintf("quic comes before %s in the list %s, so dials take QUIC where the server has it", needed, list)
	default:
		return nil
	}
	problem := badSetting(text, needed)
	problem.Warning = warning
	return []Problem{problem}
}

// checkSettings finds a list that suits the host, but not the device of this route.
func (v *peerCheck) checkSettings() []Problem {
	at := slices.IndexFunc(v.host.Devices, func(d Device) bool { return d.Name == v.Route.Device })
	if at < 0 || slices.ContainsFunc(v.host.Problems, func(p Problem) bool { return p.Cause == Settings }) {
		return nil
	}
	device := v.host.Devices[at]
	return v.host.whyUnused(device.transport(), device.Name, device.Driver)
}

func badSetting(text string, needed rconn.Transport) Problem {
	list := []rconn.Transport{rconn.RDMA, rconn.TCP}
	if needed == rconn.IWARP {
		list = []rconn.Transport{rconn.RDMA, rconn.IWARP, rconn.QUIC}
	}
	return Problem{Cause: Settings, Text: text, Cure: setVariable(
		"change RCONN_TRANSPORTS; a program that sets Config.Transports does not read it", "RCONN_TRANSPORTS", join(list))}
}

func join(list []rconn.Transport) string {
	names := make([]string, len(list))
	for i, name := range list {
		names[i] = string(name)
	}
	return strings.Join(names, ",")
}
