package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"
	"unicode"

	"github.com/docker/go-units"
	"github.com/urfave/cli/v3"

	"github.com/rdmaconn/rdmaconn/internal/transport"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// A size is a count of bytes, and the value of a cli.GenericFlag. It is typed as
// 4096, 64k, 1M or 1.5MiB; every unit is a power of 1024.
type size int

const (
	kib size = 1 << 10
	mib size = 1 << 20
	gib size = 1 << 30
)

func (s *size) Set(text string) error {
	bytes, err := units.RAMInBytes(text)
	if err != nil || bytes < 1 || bytes > int64(gib) {
		return errors.New("want a size from 1 to 1GiB, such as 4096, 64k or 1MiB")
	}
	*s = size(bytes)
	return nil
}

func (s *size) Get() any      { return *s }
func (s size) String() string { return units.BytesSize(float64(s)) }

// A transportList is the value of a cli.GenericFlag, such as "rdma,tcp". If it is
// empty, the library chooses.
type transportList []rconn.Transport

const transportsDefault = "$RCONN_TRANSPORTS, else rdma,tcp"

func transportsFlag(name, usage string, list *transportList) cli.Flag {
	return &cli.GenericFlag{Name: name, Usage: usage, Value: list, DefaultText: transportsDefault}
}

func (l *transportList) Set(text string) (err error) {
	config := rconn.Config{Transports: []rconn.Transport{rconn.Transport(text)}} // an entry can be a list
	if *l, err = config.EffectiveTransports(); err != nil {
		return errors.New(strings.TrimPrefix(err.Error(), "Transports: ")) // the field's name means nothing here
	}
	return nil
}

func (l *transportList) Get() any { return *l }

func (l transportList) String() string { return rconn.TransportList(l).String() }

// or puts a command's own default in the place of the library's.
func (l transportList) or(usual ...rconn.Transport) transportList {
	var chosen rconn.TransportList
	if err := chosen.Set(os.Getenv("RCONN_TRANSPORTS")); err == nil && len(chosen) == 0 && len(l) == 0 {
		return usual
	}
	return l
}

// config fails if the environment has a wrong setting, which must not pass for a peer that is down.
func (l transportList) config() (rconn.Config, error) {
	transports, err := rconn.Config{Transports: l}.EffectiveTransports()
	_, badVariable := transport.Config[rconn.Transport]{}.Options("tcp", nil)
	if err = cmp.Or(err, badVariable); err != nil {
		return rconn.Config{}, usagef("%w", err)
	}
	return rconn.Config{Transports: transports}, nil
}

// atLeast makes the Validator of a flag.
func atLeast[T int | uint16 | time.Duration](least T) func(T) error {
	return func(value T) error {
		if value < least {
			return fmt.Errorf("want at least %v", least)
		}
		return nil
	}
}

// arguments returns the command's arguments, which must be one for each name.
func arguments(cmd *cli.Command, names ...string) ([]string, error) {
	args := cmd.Args().Slice()
	switch {
	case len(args) < len(names):
		return nil, usagef("%s is missing; see `%s -help`", names[len(args)], cmd.FullName())
	case len(args) > len(names):
		return nil, usagef("unexpected argument %q; see `%s -help`", args[len(names)], cmd.FullName())
	}
	return args, nil
}

// checkListenAddress checks the form of an address, and looks no host up.
func checkListenAddress(address string) error {
	_, err := checkAddress(address)
	return err
}

// checkDialAddress also refuses port 0.
func checkDialAddress(address string) error {
	port, err := checkAddress(address)
	if err == nil && port == 0 {
		return usagef("address %q: port 0 cannot be dialled", address)
	}
	return err
}

func checkAddress(address string) (port int, err error) {
	host, service, err := net.SplitHostPort(address)
	if err != nil || service == "" {
		return 0, usagef("address %q: want HOST:PORT, [IPV6]:PORT or :PORT", address)
	}
	if _, err := netip.ParseAddr(host); err != nil && host != "" && !isHostName(host) {
		return 0, usagef("address %q: %q is no IP address or host name", address, host)
	}
	if port, err = net.LookupPort("tcp", service); err != nil {
		return 0, usagef("address %q: %q is no port", address, service)
	}
	return port, nil
}

// isHostName is false for a mistyped IP address too, such as 10.0.0.256.
func isHostName(host string) bool {
	return strings.ContainsFunc(host, unicode.IsLetter) && !strings.ContainsFunc(host, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-._", r)
	})
}
