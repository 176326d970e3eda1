package redact

import (
	"net/netip"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var example = Redactor{
	Hosts: []string{"node7.lab.example", "vm.198.51.100.7.isp.example", "host", "localhost", ""}, Users: []string{"ann", "root"}, Directories: []string{"/nfs/u17", "/"},
	Labels: map[netip.Addr]string{netip.MustParseAddr("192.0.2.1"): "A", netip.MustParseAddr("fd00::2"): "B"},
}

func TestPrivateTextGoes(t *testing.T) {
	for text, want := range map[string]string{
		"read tcp 192.0.2.1:80->192.0.2.10:7: reset": "read tcp <A>:80-><address>:7: reset",
		"dial [fd00::2]:80, and to fd00::2: no":      "dial [<B>]:80, and to <B>: no",
		"peer:FD00::3 fe80::1%eth0 2001:db8::/32":    "peer:<address> <address>%eth0 <address>/32",
		"GID ::ffff:192.0.2.1 ::ffff:c000:209":       "GID <A> <address>",
		"fe80:0000:0000:0000:0202:c9ff:fe12:3456":    "<address>",
		"GUID 0002:c903:0012:3456 0x2c90300123456":   "GUID <address> <hex>",
		"52:54:00:00:00:01 52-54-00-AB-00-01":        "<address> <address>",
		"on enx525400000001, port 1, LID 12":         "on enx<hex>, port 1, LID <address>",
		"{LID:12 DLID:0x1f} slid=3":                  "{LID:<address> DLID:<address>} slid=<address>",
		"at vm.198.51.100.7.isp.example:80":          "at <host>:80",
		"net.IP{0xc0, 0x0, 0x2, 0x1} [192 0 2 1]":    "net.IP{<bytes>} <bytes>",
		"- 00000000  c0 00 02 01     |....|\nnext":   "- <bytes>\nnext",
		"dial({0x0, 0xffffc0000201}, 0xa000001)":     "dial({0x0, <hex>}, <hex>)",
		"NODE7 node7.ib.example, db.lab.example":     "<host> <host>, db.<host>",
		"host's ann,ann Ann_1":                       "<host>'s <user>,<user> <user>_1",
		`"a\nann-\u003enode7" joann`:                 `"a\n<user>-\u003e<host>" joann`,
		"open /nfs/u17/x, /home/bob/y":               "open <dir>/x, <dir>/y",
		"\t/build/carol/rdmaconn/cm/id.go:12 +0x1d":  "\t<dir>/id.go:12 +0x1d",
	} {
		assert.Equal(t, want, example.Text(text))
		assert.Equal(t, want, example.Text(want), "a second pass")
	}
}

func TestUsefulTextStays(t *testing.T) {
	for _, text := range []string{
		"cannot run as root on localhost at 12:02:27", "127.0.0.1:80 [::1]:80 [::]:0 0.0.0.0",
		"6.12.122+deb12-amd64, 15b3:1017, 16.35.2000", "io_test.go:12: rdmaconn/cm/id.go:7:3: /dev/infiniband/uverbs0",
		"64B  1000  rdma  33858  5.83ms  57.41MiB/s  3.18µs+2.87µs",
	} {
		assert.Equal(t, text, example.Text(text))
	}
	assert.Equal(t, "firmware 8.59.1.0, Linux 6.1-<host>", example.Names("firmware 8.59.1.0, Linux 6.1-node7"))
}

func TestLocalKnowsThisHostAndUser(t *testing.T) {
	t.Setenv("SUDO_USER", "carol")
	t.Chdir(t.TempDir())
	host, err := os.Hostname()
	require.NoError(t, err)
	work, err := os.Getwd()
	require.NoError(t, err)
	assert.Contains(t, Local().Hosts, host)
	assert.Equal(t, "<user> in <dir>", Local().Text("carol in "+work))
}
