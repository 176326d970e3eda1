//go:build !linux

package trace

import (
	"errors"
	"fmt"
)

func (*Tracer) attach() error { return fmt.Errorf("%w: tracing needs Linux", errors.ErrUnsupported) }
