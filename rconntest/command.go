package rconntest

import (
	"fmt"
	"maps"
	"slices"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A Command is something that the library asks of the kernel.
type Command string

// The commands that can be made to fail.
const (
	OpenDevice     Command = "open device"
	AllocPD        Command = "allocate PD"
	RegisterMemory Command = "register memory"
	CreateCQ       Command = "create CQ"
	CreateQP       Command = "create QP"
	ModifyQP       Command = "modify QP"
	CreateSRQ      Command = "create SRQ"

	Listen         Command = "listen"
	ResolveAddress Command = "resolve address"
	Connect        Command = "connect"
	// Accept is also how the end that dials confirms a connection.
	Accept Command = "accept"
)

// A refusal has a host's kernel answer a command with an error.
type refusal func(*Host, error)

func ofVerbs(cmds ...uverbs.Command) refusal {
	return func(h *Host, err error) {
		for _, cmd := range cmds {
			h.kernel.Refuse(cmd, err)
		}
	}
}

func ofCM(cmd uverbs.CMCommand) refusal {
	return func(h *Host, err error) { h.kernel.RefuseCM(cmd, err) }
}

var refusals = map[Command]refusal{
	OpenDevice:     ofVerbs(uverbs.CmdGetContext),
	AllocPD:        ofVerbs(uverbs.CmdAllocPD),
	RegisterMemory: ofVerbs(uverbs.CmdRegMR),
	CreateCQ:       ofVerbs(uverbs.CmdCreateCQ, uverbs.CmdExCreateCQ),
	CreateQP:       ofVerbs(uverbs.CmdCreateQP),
	ModifyQP:       ofVerbs(uverbs.CmdModifyQP),
	CreateSRQ:      ofVerbs(uverbs.CmdCreateSRQ),
	Listen:         ofCM(uverbs.CMListen),
	ResolveAddress: ofCM(uverbs.CMResolveAddr),
	Connect:        ofCM(uverbs.CMConnect),
	Accept:         ofCM(uverbs.CMAccept),
}

// FailCommand has the host's kernel answer a command with err, usually a
// syscall.Errno, until it is called again with nil. It fails only for a command
// that it does not know.
func (h *Host) FailCommand(command Command, err error) error {
	refuse := refusals[command]
	if refuse == nil {
		return fmt.Errorf("rconntest: unknown command %q; the known ones are %q", command, slices.Sorted(maps.Keys(refusals)))
	}
	refuse(h, err)
	return nil
}
