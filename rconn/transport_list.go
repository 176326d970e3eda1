package rconn

import (
	"encoding/json"
	"fmt"
	"strings"
)

// A TransportList reads Config.Transports from a flag or a configuration file, in any form that
// RCONN_TRANSPORTS takes. An empty text gives an empty list, and so the default.
//
//	flag.Var((*rconn.TransportList)(&config.Transports), "transports", "such as rdma,tcp")
type TransportList []Transport

// String gives the names, with commas between them.
func (l TransportList) String() string {
	names := make([]string, len(l))
	for i, t := range l {
		names[i] = string(t)
	}
	return strings.Join(names, ",")
}

// Set implements flag.Value. After an error the list is as it was.
func (l *TransportList) Set(text string) error {
	list, err := parseTransports("transports", text)
	if err == nil {
		*l = list
	}
	return err
}

// MarshalText implements encoding.TextMarshaler.
func (l TransportList) MarshalText() ([]byte, error) { return []byte(l.String()), nil }

// UnmarshalText is Set.
func (l *TransportList) UnmarshalText(text []byte) error { return l.Set(string(text)) }

// UnmarshalJSON takes a string, or an array of them.
func (l *TransportList) UnmarshalJSON(data []byte) error {
	var names []string
	if json.Unmarshal(data, &names) != nil {
		names = make([]string, 1)
		if err := json.Unmarshal(data, &names[0]); err != nil {
			return fmt.Errorf("transports: it must be a string or an array of strings, from %v", knownTransports)
		}
	} else if names == nil { // null
		return nil
	}
	return l.Set(strings.Join(names, ","))
}

// parseTransports returns nil for a text that is empty.
func parseTransports(source, text string) ([]Transport, error) {
	if strings.Trim(text, quotesAndSpace) == "" {
		return nil, nil
	}
	return normalize(source, []Transport{Transport(text)})
}
