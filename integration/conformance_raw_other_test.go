//go:build !unix

package integration

import "testing"

// canRun leaves these out where there are no descriptors.

func (network) peekSeesWhatASocketWould(t *testing.T)  { t.Fatal("it needs Unix") }
func (network) mysqlPoolLosesNoStatement(t *testing.T) { t.Fatal("it needs Unix") }
func (network) rawIOLosesNothing(t *testing.T)         { t.Fatal("it needs Unix") }
func (network) socketCopiesFromIt(t *testing.T)        { t.Fatal("it needs Unix") }
