//go:build !linux

package netns

import "errors"

func thisThread() thread { return thread{} }

func enterNamespaceOf(thread) error { return errors.ErrUnsupported }

func thisNamespace() identity { return unknown }
