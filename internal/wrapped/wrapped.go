// Package wrapped finds the connection beneath layers such as TLS.
package wrapped

import "net"

// Innermost follows NetConn methods, like that of *tls.Conn, to their end.
func Innermost(conn net.Conn) net.Conn {
	for {
		wrapper, ok := conn.(interface{ NetConn() net.Conn })
		if !ok {
			return conn
		}
		conn = wrapper.NetConn()
	}
}
