package emulator

import "github.com/rdmaconn/rdmaconn/internal/device/driver"

// MellanoxSyndromes are how that maker's families all report a failure. The back
// ends have a table of their own, so that a slip in one shows against the other.
var MellanoxSyndromes = map[driver.Status]byte{
	driver.LocalLengthError:     0x01,
	driver.LocalOperationError:  0x02,
	driver.LocalProtectionError: 0x04,
	driver.Flushed:              0x05,
	driver.BindError:            0x06,
	driver.BadResponse:          0x10,
	driver.LocalAccessError:     0x11,
	driver.RemoteInvalidRequest: 0x12,
	driver.RemoteAccessError:    0x13,
	driver.RemoteOperationError: 0x14,
	driver.RetriesExceeded:      0x15,
	driver.RNRRetriesExceeded:   0x16,
	driver.RemoteAborted:        0x22,
}
