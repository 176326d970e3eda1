//go:build linux

package integration

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
)

// TestCableReport follows docs/contributing/two-hosts.md.
func TestCableReport(t *testing.T) {
	transports, options := "rdma", "-cases ^(0[1-3]|1[15-7]|2[2-4])_ -duration 10ms -max-conns 4"
	if fullRun {
		transports, options = "rdma,quic,tcp", "-max-conns 64" // emulated QUIC is too slow for 1,000
	}
	report, errs := reportFromBothGuests(t, "-transports "+transports+" "+options)
	assert.Equal(t, [2]error{}, errs)

	onEach := []string{
		`doctor +on [AB]  passed`, `suite +on [AB]  passed in \w+; [1-9]\d+ of`, `bench +on [AB]  passed`,
		`system +Linux \d`, `CPU +\w.*usable`, `limits +memlock \d`, `adapter +` + testbed.Device, `port 1, ACTIVE, Ethernet`,
		`route +from <[AB]> on ` + testbed.Interface + `, MTU 4200, through ` + testbed.Device,
		`16KiB +\d+  rdma +[1-9].*B/s( +[1-9]\S*s\+[1-9]\S*s){2}\n`, `shared  rdma +[1-9]`, `dedicated  rdma +[1-9]`,
	}
	for transport := range strings.SplitSeq(transports, ",") {
		onEach = append(onEach, `\n +`+transport+` +passed`)
	}
	for _, pattern := range onEach {
		assert.Len(t, regexp.MustCompile(pattern).FindAllString(report, -1), 2, pattern)
	}
}

// The guests have no iWARP device, and the errors that say so name addresses.
func TestCableReportOfAFailure(t *testing.T) {
	report, errs := reportFromBothGuests(t, "-transports iwarp,quic,tcp -cases ^15_CloseWrite -duration 10ms -max-conns 4")
	for _, err := range errs {
		require.ErrorContains(t, err, "not every part has passed")
	}
	assert.Regexp(t, `(?s)suite +on A  FAILED.*suite +on B  FAILED.*bench +on A  FAILED.*NO CONNECTION: [^\n]*<B>.*no iwarp: dial tcp <A>:`, report)
}

// reportFromBothGuests runs `rconn report` without root, and checks that both write the same, with nothing private.
func reportFromBothGuests(t *testing.T, options string) (report string, errs [2]error) {
	far := farAgent(t)
	private := []string{"alder", "birch", "lab.example", "carol"}
	setSysctl(t, "kernel/hostname", "alder.lab.example")
	far.run(t, "hostname birch.lab.example")

	file := "/tmp/" + t.Name() + ".md"
	// The report shows every RCONN_ variable, so that one gives it names to take out.
	command := fmt.Sprintf("env -i PATH=%s:/usr/bin USER=carol HOME=/home/carol RCONN_NOTE=carol@%%s:/home/carol "+
		"setpriv --reuid 65534 --regid 65534 --clear-groups rconn report -o %s -wait %v -timeout %[3]v %s %%s", testbed.BinDir, file, patience, options)
	var printed [2]string
	farRun := make(chan error, 1)
	go func() {
		farRun <- far.Control.Call("Guest.RunSuite", fmt.Sprintf(command, "birch", testbed.IPv4), &printed[1])
	}()
	errs[0] = guestService{}.RunSuite(fmt.Sprintf(command, "alder", testbed.PeerIPv4), &printed[0])
	errs[1] = <-farRun

	report = run(t, "cat "+file)
	t.Log("\n" + report)
	assert.Equal(t, report, far.run(t, "cat "+file))
	assert.Equal(t, 2, strings.Count(report, "RCONN_NOTE=<user>@<host>:<dir>\n"))
	assert.Contains(t, report, "GID      <address>")
	for _, word := range append(append(private, addressesOf(t, run)...), addressesOf(t, far.run)...) {
		assert.NotContains(t, report, word)
	}
	return report, errs
}

// addressesOf lists a guest's IP addresses, MACs and GUID. Its GIDs are made of those.
func addressesOf(t *testing.T, guest shell) (addresses []string) {
	for word := range strings.FieldsSeq(guest(t, "ip address show") + guest(t, "cat /sys/class/infiniband/"+testbed.Device+"/node_guid")) {
		if prefix, err := netip.ParsePrefix(word); err == nil && !prefix.Addr().IsLoopback() {
			addresses = append(addresses, prefix.Addr().String(), prefix.Addr().StringExpanded())
		} else if strings.Count(word, ":") >= 3 {
			addresses = append(addresses, word)
		}
	}
	require.GreaterOrEqual(t, len(addresses), 8)
	return addresses
}
