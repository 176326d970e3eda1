package main

import (
	"errors"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// addresses reads the arguments in netcat's forms and in package net's. Only -z gets more than one.
func (nc *netcat) addresses(args []string) ([]string, error) {
	switch {
	case nc.listen && nc.scan:
		return nil, usagef("-z and -l cannot be used together")
	case nc.port != "" && !nc.listen:
		return nil, usagef("-p is the port for -l; a dial's own port cannot be chosen")
	case nc.port != "":
		args = append(slices.Clone(args), nc.port)
	}
	host, services, err := nc.split(args)
	if err != nil {
		return nil, err
	}
	if _, err := netip.ParseAddr(host); err != nil && host != "" && nc.numeric {
		return nil, usagef("%q is no IP address, and -n forbids looking it up", host)
	}
	check := checkDialAddress
	if nc.listen {
		check = checkListenAddress
	}
	var addresses []string
	for _, service := range services {
		for _, port := range expandRange(service) {
			address := net.JoinHostPort(host, port)
			if err := check(address); err != nil {
				return nil, err
			}
			addresses = append(addresses, address)
		}
		if len(addresses) > 1 && !nc.scan {
			return nil, usagef("unexpected argument %q: only -z takes several ports", service)
		}
	}
	return addresses, nil
}

func (nc *netcat) split(args []string) (host string, services []string, _ error) {
	if len(args) == 0 {
		return "", nil, usagef("the address is missing; see `rconn nc -help`")
	}
	first, rest := args[0], args[1:]
	host, service, err := net.SplitHostPort(first)
	switch {
	case strings.HasPrefix(first, "-"): // as -4, which the flags' parser takes for a number
		return "", nil, usagef("unknown option %q; see `rconn nc -help`", first)
	case err == nil && len(rest) > 0:
		return "", nil, usagef("unexpected argument %q: %q has a port already", rest[0], first)
	case err == nil:
		return host, []string{service}, nil
	case len(rest) > 0:
		return strings.TrimSuffix(strings.TrimPrefix(first, "["), "]"), rest, nil
	case nc.listen && !strings.ContainsAny(first, ".:"):
		return "", args, nil
	}
	return "", nil, usagef("the port is missing after %q; see `rconn nc -help`", first)
}

// expandRange lists the ports of "20-25". All else stands for itself, as the service "ftp-data" does.
func expandRange(service string) (ports []string) {
	from, to, _ := strings.Cut(service, "-")
	first, errFirst := strconv.ParseUint(from, 10, 16)
	last, errLast := strconv.ParseUint(to, 10, 16)
	if errFirst != nil || errLast != nil {
		return []string{service}
	}
	for port := min(first, last); port <= max(first, last); port++ {
		ports = append(ports, strconv.FormatUint(port, 10))
	}
	return ports
}

var attachedValue = regexp.MustCompile(`^(-[lnNvz]*[pw])(\d.*)$`)

// detachValues turns nc's -zw3 into -zw 3. Netcat takes both, and the flags' parser only the second.
func detachValues(args []string) (detached []string) {
	for _, arg := range args {
		if parts := attachedValue.FindStringSubmatch(arg); parts != nil && slices.Contains(detached, "nc") {
			detached = append(detached, parts[1:]...)
		} else {
			detached = append(detached, arg)
		}
	}
	return detached
}

// seconds is the value of a cli.GenericFlag: a time that needs no unit.
type seconds time.Duration

func (s *seconds) Set(text string) error {
	text = strings.TrimSpace(text)
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return errors.New("want a number of seconds, or a time such as 250ms")
	}
	*s = seconds(d)
	return nil
}

func (s *seconds) Get() any      { return *s }
func (s seconds) String() string { return time.Duration(s).String() }
